"""Parses sample sheets and class files, whose ids may be in any column or in a row."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from genekin.data.axis_metadata import to_string_array
from genekin.data.id_matching import match_ids
from genekin.data.id_types import normalize_heading
from genekin.data.raw_table import RawTable, build_typed_frame
from genekin.errors import InputError, format_list, format_unknown_name
from genekin.runtime.arrays import StringArray

_SHEET_HEADINGS = (
    "sample",
    "condition",
    "time",
    "replicate",
    "batch",
    "group",
    "name",
    "id",
    "file",
)
_CLASS_HEADINGS = ("class", "classes", "label", "cluster", "group", "subtype", "type", "module")
# Titles and the header are within this many rows of the top.
_MAX_HEADER_INDEX = 20


def _extract_table(
    raw_table: RawTable, id_lists: Sequence[Sequence[str]]
) -> tuple[StringArray, int]:
    """Return the text without titles and comments, with a row for each id, and the id column.

    The id column is the one that matches most ids of any of `id_lists`.
    """
    filled_counts = raw_table.is_filled.sum(axis=1)
    rows = np.flatnonzero(filled_counts > 1)
    if not len(rows):
        raise InputError(f"{raw_table.name} needs a column of ids and at least one more column")
    is_comment = np.array([first.startswith("#") for first in raw_table.get_text(rows, 0)[:, 0]])
    rows = rows[~is_comment | (raw_table.lengths[rows] == np.median(raw_table.lengths[rows]))]
    if not len(rows):
        raise InputError(f"{raw_table.name} has only comments. It needs a line for each id.")
    columns = np.flatnonzero(raw_table.is_filled[rows].any(axis=0))
    text = raw_table.get_text(rows, columns)
    id_column, match_count = _find_id_column(text, id_lists)
    id_row, row_match_count = _find_id_column(text[:_MAX_HEADER_INDEX].T, id_lists)
    if row_match_count > max(match_count, 1):
        # R omits the corner field, which leaves the ids one column to the left of their values.
        if _lacks_first_heading(text, id_row):
            text[id_row] = np.roll(text[id_row], 1)
        text = text.T
        # The column that names the variables becomes the header, at any index.
        matched = {name for ids in id_lists for name in match_ids(ids, text[:, id_row]).values()}
        if text[0, id_row] in matched and text[-1, id_row] not in matched:
            text = np.roll(text, 1, axis=0)
        text[0, id_row] = text[0, id_row] or "id"
        return text, id_row
    is_id_first = any(match_ids(ids, text[:1, id_column]) for ids in id_lists)
    preceding_rows = np.flatnonzero(filled_counts[: rows[0]])[-1:]
    if len(columns) == 2 and is_id_first and len(preceding_rows):
        # The header of a single variable beside R's row names has one filled field.
        heading = "".join(raw_table.get_row(preceding_rows[0]))
        is_title = raw_table.is_filled[preceding_rows[0], columns[0]] and " " in heading
        if not is_title and not heading.startswith("#"):
            header = np.array([heading, ""] if id_column else ["", heading], object)
            return np.vstack([header, text]), id_column
    return text, id_column


def _lacks_first_heading(text: StringArray, header_index: int) -> bool:
    """Return whether the header is one field short, as R writes it above its row names."""
    header, last_column = text[header_index], text[header_index + 1 :, -1]
    return bool(header[0] and not header[-1] and len(last_column) and all(last_column))


def _find_id_column(text: StringArray, id_lists: Sequence[Sequence[str]]) -> tuple[int, int]:
    """Return the column with the most matches, and their count.

    With no match, it is the first column that is not just row numbers.
    """
    # Only a column with a plausible match is compared in full, which keeps a wide table linear.
    folded_ids = {name.casefold() for ids in id_lists for name in ids}
    is_small = text.shape[1] <= _MAX_HEADER_INDEX
    counts = [
        max(len(match_ids(ids, column)) for ids in id_lists)
        if is_small or sum(name.casefold() in folded_ids for name in set(column)) > 1
        else 0
        for column in text.T
    ]
    if any(counts):
        return int(np.argmax(counts)), max(counts)
    is_text = (not "".join(column[1:]).isdigit() for column in text.T)
    return next((index for index, is_match in enumerate(is_text) if is_match), 0), 0


def parse_sheet(sheet: RawTable | pd.DataFrame, samples: Sequence[str]) -> pd.DataFrame:
    """Return the sample sheet, indexed by the column or the row that best matches `samples`."""
    if isinstance(sheet, pd.DataFrame):
        return _index_frame(sheet, samples)
    text, id_column = _extract_table(sheet, [samples])
    matched = set(match_ids(samples, text[:, id_column]).values())
    first_row = next((r for r, name in enumerate(text[:, id_column]) if name in matched), len(text))
    if first_row == 0:
        raise InputError(f"{sheet.name} needs a header line, such as: sample, condition, time")

    def rank_header(row: int) -> tuple[int, int]:
        usual_count = sum(field.casefold() in _SHEET_HEADINGS for field in text[row])
        return usual_count, int(np.count_nonzero(text[row] != ""))

    # Titles may be above the header.
    header_index = max(range(min(first_row, _MAX_HEADER_INDEX)), key=rank_header)
    headings = list(text[header_index])
    is_short = not id_column and _lacks_first_heading(text, header_index)
    if is_short and _has_short_header(sheet, headings):
        headings = ["sample", *headings[:-1]]
    body = text[header_index + 1 :]
    other_columns = [column for column in range(text.shape[1]) if column != id_column]
    frame = build_typed_frame(
        body[:, other_columns], [headings[c] or f"V{c + 1}" for c in other_columns]
    )
    return frame.set_axis(body[:, id_column])


def _has_short_header(raw_table: RawTable, headings: Sequence[str]) -> bool:
    """Return whether this is R's short header, even if padded, and not an unnamed last column."""
    is_padded = len(set(raw_table.lengths.tolist())) == 1
    first = normalize_heading(headings[0]).split("_")[0]
    return not is_padded or first in ("condition", "time", "replicate", "batch", "group")


def _index_frame(frame: pd.DataFrame, samples: Sequence[str]) -> pd.DataFrame:
    text = np.column_stack(
        [to_string_array(frame.index), *(to_string_array(column) for _, column in frame.items())]
    )
    id_column, match_count = _find_id_column(text, [samples])
    if len(match_ids(samples, to_string_array(frame.columns))) > max(match_count, 1):
        if isinstance(frame.index, pd.RangeIndex):
            frame = frame.set_index(frame.columns[0])
        return frame.T.infer_objects().rename(columns=str).set_axis(to_string_array(frame.columns))
    if isinstance(frame.index, pd.RangeIndex) and not match_count and text.shape[1] > 1:
        id_column = max(id_column, 1)
    other_columns = [column for column in range(frame.shape[1]) if column != id_column - 1]
    return frame.iloc[:, other_columns].rename(columns=str).set_axis(text[:, id_column])


def has_majority_of_ids(sheet: RawTable | pd.DataFrame, ids: Sequence[str]) -> bool:
    """Return whether `sheet` has an entry for more than half of `ids`."""
    try:
        return 2 * len(match_ids(ids, parse_sheet(sheet, ids).index)) > len(ids)
    except InputError:
        return False


def parse_class_pairs(
    raw_table: RawTable, class_column: str | None, id_lists: Sequence[Sequence[str]]
) -> list[tuple[str, str]]:
    """Return each id and its class. The first pairs may be a title and the header.

    Parameters
    ----------
    raw_table : RawTable
        The class file.
    class_column : str or None
        The heading of the classes. By default, they follow ids that are in the first column.
    id_lists : sequence of sequence of str
        The gene ids and the sample names of the matrix.
    """
    text, id_column = _extract_table(raw_table, id_lists)
    if text.shape[1] > 2 and _lacks_first_heading(text, 0):
        text[0] = np.roll(text[0], 1)
    has_row_numbers = not text[0, 0] and text.shape[1] > 2 and all(map(str.isdigit, text[1:, 0]))
    if has_row_numbers:
        # Row numbers match numeric gene ids by chance, so another matching column is preferred.
        other_column, match_count = _find_id_column(text[:, 1:], id_lists)
        if id_column or 2 * match_count > len(text):
            text, id_column = text[:, 1:], other_column
    index = _find_class_column(text, id_column, class_column, raw_table.name)
    return list(zip(text[:, id_column], text[:, index], strict=True))


def _find_class_column(
    text: StringArray, id_column: int, heading: str | None, file_name: str
) -> int:
    if heading is not None:
        for row in text[:_MAX_HEADER_INDEX]:
            if matches := match_ids([heading], row):
                return list(row).index(matches[heading])
        raise InputError(
            f"class_column: {file_name} has an {format_unknown_name('column', heading, text[0])}"
        )
    other_columns = [column for column in range(text.shape[1]) if column != id_column]
    for class_heading in _CLASS_HEADINGS[: 2 if id_column == 0 else None]:
        if named := [c for c in other_columns if normalize_heading(text[0, c]) == class_heading]:
            return named[0]
    if id_column == 0 or len(other_columns) == 1:
        return other_columns[0]
    # A column in which no value repeats holds other ids.
    repeating = [c for c in other_columns if len(set(text[1:, c])) < len(text) - 1]
    if len(repeating) == 1:
        return repeating[0]
    raise InputError(
        f"the classes of {file_name} may be in any of "
        f"{format_list(text[0, repeating or other_columns])}. "
        "Name their column in the option `class_column`."
    )

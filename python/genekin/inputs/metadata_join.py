"""Joins a sample sheet and known classes to a matrix by id, never by index."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePosixPath

import numpy as np
import pandas as pd

from genekin.data.axis_metadata import AxisMetadata, to_string_array
from genekin.data.dataset import Dataset
from genekin.data.id_matching import describe_mismatch, find_unmatched_ids, match_ids
from genekin.data.raw_table import RawTable
from genekin.errors import InputError, format_count, format_list
from genekin.inputs.sheets import has_majority_of_ids, parse_sheet

_MISSING_LABELS = ("", "na", "n/a", "nan", "#n/a")


def get_join_keys(data: Dataset, sheet: RawTable | pd.DataFrame) -> list[str]:
    """Return the sample names or, if `sheet` lists those instead, the names of their files.

    For cells, `sheet` may instead list the values of their column `sample`.
    """
    names = list(data.columns.input_ids)
    if (paths := get_column_labels(data.columns, "file")) and not has_majority_of_ids(sheet, names):
        for keys in paths, [PurePosixPath(path).name for path in paths]:
            if len(set(keys)) == len(keys) and has_majority_of_ids(sheet, keys):
                return keys
    origins = get_column_labels(data.columns, "sample")
    if (
        origins
        and has_majority_of_ids(sheet, list(set(origins)))
        and not has_majority_of_ids(sheet, names)
    ):
        return origins
    return names


def join_sample_sheet(data: Dataset, raw_sheet: RawTable | pd.DataFrame, file_name: str) -> Dataset:
    """Add the sheet's columns to the sample annotations of `data`. Every sample needs a row."""
    samples = get_join_keys(data, raw_sheet)
    sheet = parse_sheet(raw_sheet, samples)
    file_ids = list(sheet.index)
    matches = match_ids(samples, file_ids)
    matrix_only_ids, file_only_ids = find_unmatched_ids(
        [samples[i] for i in data.columns.retained_indices], file_ids, matches
    )
    if matrix_only_ids:
        raise InputError(
            f"{file_name} has no row for {format_count(len(matrix_only_ids), 'sample')} of the "
            f"matrix. {describe_mismatch(matrix_only_ids, file_only_ids, file_name)} Correct the "
            "names, add the missing rows, or list the samples to retain in the option `columns`."
        )
    if repeated := [
        name for name, count in Counter(file_ids).items() if count > 1 and name not in file_only_ids
    ]:
        raise InputError(
            f"{file_name} has more than one row for {format_list(repeated)}. Keep one each."
        )
    if file_only_ids:
        data = data.with_notes(
            f"{file_name} has rows for samples that the matrix lacks: "
            f"{format_list(file_only_ids, 12)}"
        )
    table = sheet[~sheet.index.duplicated()].reindex([matches.get(name) for name in samples])
    table = table.reset_index(drop=True)
    if (existing_table := data.columns.table) is not None:
        table = pd.concat(
            [table, existing_table.drop(columns=table.columns, errors="ignore")], axis=1
        )
    return replace(data, columns=replace(data.columns, table=table))


def get_column_labels(metadata: AxisMetadata, name: str) -> list[str] | None:
    """Return the column `name` of `metadata.table` as text; a missing value is empty."""
    if metadata.table is None or not (matches := match_ids([name], metadata.table.columns)):
        return None
    column = metadata.table[matches[name]]
    if pd.api.types.infer_dtype(column).startswith("mixed"):  # which may be unhashable
        return [format_label(value) for value in column.tolist()]
    # Each distinct value is formatted once: a sheet may have a million cells.
    codes, values = pd.factorize(column)
    labels: list[str] = to_string_array([*map(format_label, values.tolist()), ""])[codes].tolist()
    return labels


def get_category_order(metadata: AxisMetadata, heading: str) -> list[str]:
    """Return the categories of an ordered categorical column; empty for any other column."""
    dtype = None if metadata.table is None else metadata.table[heading].dtype
    if isinstance(dtype, pd.CategoricalDtype) and dtype.ordered:
        return [format_label(category) for category in dtype.categories]
    return []


def format_label(value: object) -> str:
    if value is None or value is pd.NA or str(value).casefold() in _MISSING_LABELS:
        return ""
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def require_one_spelling(labels: Sequence[str], noun: str) -> np.ndarray:
    """Reject labels that differ only in case: a typing error, or a mutant and its wild type."""
    spellings: dict[str, str] = {}
    for label in dict.fromkeys(labels):
        if (first_spelling := spellings.setdefault(label.casefold(), label)) != label:
            raise InputError(
                f"the {noun} {first_spelling!r} and {label!r} differ only in letter case. Spell "
                "them alike if they are one, or rename one if they are two."
            )
    return to_string_array(labels)


def join_classes(
    data: Dataset, pairs: Sequence[tuple[str, object]], file_name: str, *, may_have_header: bool
) -> Dataset:
    """Assign classes to the genes or the samples, whichever the ids in `pairs` match.

    With `may_have_header`, the first pairs may be a title and a header.
    """
    file_ids = [name for name, _ in pairs]
    metadata_by_axis = {"genes": data.rows, "samples": data.columns}
    matches_by_axis = {
        axis: match_ids(metadata.input_ids, file_ids) for axis, metadata in metadata_by_axis.items()
    }
    axis = max(
        metadata_by_axis,
        key=lambda axis: (
            len(matches_by_axis[axis]),
            len(matches_by_axis[axis]) / metadata_by_axis[axis].size,
        ),
    )
    metadata, matches = metadata_by_axis[axis], matches_by_axis[axis]
    if not matches:
        raise InputError(
            f"no id in {file_name} is a gene or a sample of the matrix. "
            f"{describe_mismatch(list(data.genes), file_ids, file_name)} One of its columns must "
            "hold the matrix's ids."
        )
    matrix_only_ids, file_only_ids = find_unmatched_ids(metadata.ids, file_ids, matches)
    file_only_ids = [
        name for name in file_only_ids if not (may_have_header and name == file_ids[0])
    ]
    mismatch = describe_mismatch(matrix_only_ids, file_only_ids, file_name)
    summary = f"{file_name} gives classes to {len(matches):,} {axis}. {mismatch}"
    if axis == "samples" and matrix_only_ids and file_only_ids:
        raise InputError(f"{summary} Correct the names.")
    labels_by_id = defaultdict(list)
    for name, label in pairs:
        labels_by_id[name].append(format_label(label))
    data = data.with_notes(summary) if matrix_only_ids or file_only_ids else data
    return assign_class_labels(
        data, axis, _list_input_classes(metadata, matches, labels_by_id, file_name)
    )


def _list_input_classes(
    metadata: AxisMetadata,
    matches: dict[str, str],
    labels_by_id: dict[str, list[str]],
    file_name: str,
) -> list[str]:
    id_counts, occurrence_counts, class_labels = Counter(metadata.input_ids), Counter[str](), []
    for name in metadata.input_ids:
        labels = labels_by_id[matches[name]] if name in matches else [""]
        # The occurrences of an id that is equally frequent in both files are paired in order.
        if len(set(labels)) > 1 and len(labels) != id_counts[name]:
            raise InputError(
                f"{file_name} gives {name!r} several classes: {format_list(labels)}. Keep one."
            )
        class_labels.append(labels[min(occurrence_counts[name], len(labels) - 1)])
        occurrence_counts[name] += 1
    return class_labels


def assign_class_labels(data: Dataset, axis: str, labels: Sequence[str]) -> Dataset:
    """Store `labels`, which has a class for each input gene or sample, as the field `class`."""
    fields = {"class": require_one_spelling(labels, "classes")}
    if axis == "genes":
        return replace(data, rows=data.rows.with_fields(fields))
    return replace(data, columns=data.columns.with_fields(fields))

"""Finds and reads the files that name the rows and columns of a Matrix Market file."""

import os
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

import numpy as np
import pandas as pd

from genekin.plugin import (
    InputError,
    RawTable,
    Source,
    StringArray,
    build_typed_frame,
    is_gene_accession,
    is_id_heading,
    select_evenly_spaced,
)
from genekin_plugins.readers.cell_matrix import FEATURE_TYPE, normalize_feature_type

Role = Literal["features", "barcodes", "rows", "columns"]
_ROLE_PATTERNS: dict[Role, str] = {
    "features": r"(feature|gene)s?(names|ids)?|var",
    "barcodes": r"(barcode|cell)s?(names|ids)?|cellbarcodes|obs",
    "rows": r"rows?(names)?|rowdata",
    "columns": r"col(umn)?s?(names)?|coldata",
}
_NEUTRAL_WORD = re.compile(r"tsv|csv|txt|tab|gz|all|names?|ids?|metadata|list|index|gse\d+")
# What R and pandas write above an unnamed vector.
_DEFAULT_HEADING = re.compile(r"(?i)|x|v1|0|index|id|name")
_FEATURE_HEADINGS = ("symbol", FEATURE_TYPE, "chromosome", "start", "end")
_FEATURE_TYPES = frozenset(("geneexpression", "antibodycapture", "crisprguidecapture", "peaks"))
_MAX_FEATURE_TYPES, _MAX_TESTED_ROWS = 20, 1000


def _count_words(name: str) -> Counter[str]:
    return Counter(re.findall(r"[^\W_]+", name.casefold()))


def find_name_files(matrix_path: Path) -> dict[Role, Path]:
    """Return the name files beside a matrix.

    The name of such a file has one word for its role, and otherwise only words of the matrix's
    name: `GSM1_barcodes.tsv.gz` belongs to `GSM1_matrix.mtx.gz`, and not to `GSM2_matrix.mtx.gz`.
    """
    matrix_words = _count_words(matrix_path.name)
    try:
        siblings = sorted(matrix_path.parent.iterdir())
    except OSError as error:
        raise InputError(f"cannot list {matrix_path.parent}: {error.strerror}") from None
    ranks: dict[Role, dict[Path, tuple[int, ...]]] = {role: {} for role in _ROLE_PATTERNS}
    for path in siblings:
        words = _count_words(path.name)
        extra_words = list((words - matrix_words).elements())
        role_words = [word for word in extra_words if not _NEUTRAL_WORD.fullmatch(word)]
        if len(role_words) != 1 or path.name.startswith(".") or Source(path).suffix == ".mtx":
            continue
        for role, pattern in _ROLE_PATTERNS.items():
            if re.fullmatch(pattern, role_words[0]) and path.is_file():
                prefix = os.path.commonprefix([path.name, matrix_path.name])  # noqa: RUF071
                ranks[role][path] = (words & matrix_words).total(), len(prefix), -len(extra_words)
    return {role: max(paths, key=paths.__getitem__) for role, paths in ranks.items() if paths}


@dataclass(frozen=True)
class NameFile:
    """The fields of a name file, whose first line may be a header."""

    name: str
    fields: StringArray
    header: list[str] | None
    """The first line, if it has the form of a header."""

    @classmethod
    def read(cls, path: Path) -> Self:
        source = Source(path)
        text = source.text()
        # The first line may be a header with fewer fields.
        line = text[: 2**14].strip().split("\n")[:2][-1]
        # Names may contain spaces, so only quoted ones are separated by spaces.
        separator = next((char for char in "\t,;" if char in line), "\t")
        if separator not in line and '" "' in line:
            separator = " "
        table = RawTable.from_text(text, source.name, separator)
        is_filled = table.is_filled
        if not is_filled.any():
            raise InputError(f"{source.name} is empty. Write or download it again.")
        rows = np.flatnonzero(is_filled.any(axis=1))
        fields = table.get_text(rows, np.flatnonzero(is_filled.any(axis=0)))
        header = fields[0].tolist()
        if not _DEFAULT_HEADING.fullmatch(header[0]) and not any(map(is_id_heading, header)):
            return cls(source.name, fields, None)
        # R's write.table writes no heading above the row names.
        is_short = table.lengths[rows[0]] == len(header) - 1
        return cls(source.name, fields, ["", *header[:-1]] if is_short else header)

    def has_entry_count(self, entry_count: int) -> bool:
        """Return whether the file names `entry_count` entries."""
        return len(self.fields) - entry_count in ((0, 1) if self.header else (0,))

    def describe_length(self) -> str:
        return f"{self.name} has {len(self.fields) - bool(self.header):,} names"

    def to_frame(self, entry_count: int, *, holds_genes: bool) -> pd.DataFrame:
        """Return the annotations of `entry_count` entries, indexed by id."""
        fields = self.fields[-entry_count:]
        headings = [f"column_{number + 1}" for number in range(fields.shape[1])]
        columns = list(range(fields.shape[1]))
        if len(columns) > 1 and _are_row_numbers(fields[:, 0]):
            del columns[0]
        header = self.header if len(self.fields) > entry_count else None
        type_column = _find_type_column(fields, columns) if holds_genes else None
        if type_column is not None:
            columns.remove(type_column)
        id_column = _find_id_column(fields, columns, has_header=header is not None)
        columns.remove(id_column)
        if header:
            headings = [name or default for name, default in zip(header, headings, strict=True)]
        elif holds_genes:
            names = [n for n in _FEATURE_HEADINGS if n != FEATURE_TYPE or type_column is None]
            for column, name in zip(_sort_feature_columns(fields, columns), names, strict=False):
                headings[column] = name
        if type_column is not None:
            headings[type_column] = FEATURE_TYPE
            columns = sorted([*columns, type_column])
        ids = fields[:, id_column]
        if (is_blank := ids == "").any():
            raise InputError(f"{self.name}: entry {is_blank.argmax() + 1} has no id. Fill it in.")
        frame = build_typed_frame(fields[:, columns], [headings[column] for column in columns])
        return frame.set_axis(pd.Index(ids, dtype=object))


def _find_type_column(fields: StringArray, columns: list[int]) -> int | None:
    """Return the column of Cell Ranger's feature types, unless it is the only one of `columns`."""
    for column in columns if len(columns) > 1 else ():
        names = set(fields[:, column])
        if len(names) <= _MAX_FEATURE_TYPES and _FEATURE_TYPES & {
            *map(normalize_feature_type, names)
        }:
            return column
    return None


def _find_id_column(fields: StringArray, columns: list[int], *, has_header: bool) -> int:
    """Return the first column that is no category.

    Without a header to name the other columns, accessions take precedence over symbols.
    """
    subset = fields[select_evenly_spaced(np.arange(len(fields)), _MAX_TESTED_ROWS)]
    candidates = [c for c in columns if 2 * len(set(subset[:, c])) > len(subset)] or columns
    if not has_header and len(candidates) > 1:
        return max(
            candidates, key=lambda c: 2 * sum(map(is_gene_accession, subset[:, c])) > len(subset)
        )
    return candidates[0]


def _sort_feature_columns(fields: StringArray, columns: list[int]) -> list[int]:
    """Sort `columns` as Cell Ranger does: symbols, then categories, then start and end."""
    if len(columns) < 2:
        return columns

    def compute_sort_key(column: int) -> tuple[bool, int]:
        values = [field for field in fields[:, column] if field]
        if values and all(field.lstrip("-").isdecimal() for field in values):
            return True, sum(map(int, values))
        return False, -len(set(values))

    return sorted(columns, key=compute_sort_key)


def _are_row_numbers(column: StringArray) -> bool:
    if column[0] not in ("0", "1"):
        return False
    return all(field == str(number) for number, field in enumerate(column, int(column[0])))

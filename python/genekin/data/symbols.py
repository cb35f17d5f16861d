"""Recognizes the annotation column that holds gene symbols.

Symbols are short tokens that differ from row to row and have many distinct letter stems. That
separates them from descriptions (several words), categories (few distinct values) and accessions
(one stem, one length, or a long serial number). A heading only ranks the columns whose values
qualify, and admits one whose values have too few stems to prove the case alone.
"""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from genekin.runtime.arrays import StringArray, freeze_array

_MAX_SAMPLE_SIZE = 1000
_MAX_SHORT_LENGTH = 7
_MIN_STEM_COUNT = 8
_TOKEN = re.compile(r"(?=.*[A-Za-z])\w[\w.:@/()'-]{0,29}")
# Affymetrix and MaxQuant list several symbols in one field.
_LIST_SEPARATOR = re.compile(r"\s*(?:///|[;,|])\s*")
_SERIAL_NUMBER = re.compile(r"\d{5}")
_PLACEHOLDERS = ("NA", "N/A", "#N/A", "NULL", "-", "--", "---", ".", "?")
_HEADINGS = (
    re.compile(r"(gene|name|feature.?name)s?", re.IGNORECASE),
    re.compile(r".*gene.?(short.?)?names?.*", re.IGNORECASE),
    re.compile(r".*symbol.*", re.IGNORECASE),
)


def find_symbols(table: pd.DataFrame, ids: StringArray) -> StringArray | None:
    """Return the gene symbol of each row of `table`.

    Parameters
    ----------
    table : DataFrame
        The annotation columns of a matrix.
    ids : ndarray of str, shape (row_count,)
        The row ids. A column that repeats them is ignored.

    Returns
    -------
    ndarray of str, shape (row_count,), or None
        Empty where a row has no symbol; None if no column holds symbols.
    """
    candidates = []
    for heading, column in table.items():
        if column.dtype.kind != "O":
            continue
        values = _convert_to_strings(column)
        is_filled = values != ""
        if not (values != ids)[is_filled].any():
            continue
        sample = _sample_distinct(values[is_filled])
        if not _are_identifiers(sample, min(int(is_filled.sum()), _MAX_SAMPLE_SIZE)):
            continue
        heading_rank = _rank_heading(str(heading))
        # Beside ids that are symbols, such a column holds aliases or another species' symbols.
        if heading_rank or (_are_symbols(sample) and not _are_symbols(_sample_distinct(ids))):
            candidates.append(((heading_rank, _count_stems(sample)), values))
    return freeze_array(max(candidates, key=lambda entry: entry[0])[1]) if candidates else None


def _convert_to_strings(column: "pd.Series[Any]") -> StringArray:
    """Return the column's values as strings; a missing value or a placeholder is empty."""
    codes, distinct = pd.factorize(column)
    strings = np.array([*(str(value).strip() for value in distinct.tolist()), ""], object)
    strings[pd.Index(strings, dtype=object).isin(_PLACEHOLDERS)] = ""
    return strings[codes]


def _sample_distinct(values: StringArray) -> list[str]:
    """Return the first token of some distinct values, selected by hash to ignore row order."""
    distinct = pd.unique(values)
    order = np.argsort(pd.util.hash_array(distinct, categorize=False))
    return [_LIST_SEPARATOR.split(value)[0] for value in distinct[order[:_MAX_SAMPLE_SIZE]]]


def _are_identifiers(sample: Sequence[str], row_count: int) -> bool:
    """Return whether the values are tokens, and neither categories nor serial numbers."""
    return (
        len(sample) >= 0.05 * row_count
        and sum(bool(_TOKEN.fullmatch(value)) for value in sample) >= 0.8 * len(sample)
        and sum(bool(_SERIAL_NUMBER.search(value)) for value in sample) <= 0.9 * len(sample)
    )


def _are_symbols(sample: Sequence[str]) -> bool:
    """Return whether the values are evidently symbols, whatever their heading."""
    lengths = Counter(map(len, sample))
    modal_length, modal_count = lengths.most_common(1)[0]
    is_fixed_width = modal_length >= 6 and modal_count >= 0.75 * len(sample)
    short_count = sum(count for length, count in lengths.items() if length <= _MAX_SHORT_LENGTH)
    # Symbols number the members of a family, which words such as colors and tissues do not.
    numbered_count = sum(bool(re.search(r"\d|[a-z][A-Z]$", value)) for value in sample)
    return (
        _count_stems(sample) >= max(_MIN_STEM_COUNT, 0.15 * len(sample))
        and min(short_count, numbered_count) >= 0.2 * len(sample)
        and not is_fixed_width
    )


def _count_stems(sample: Sequence[str]) -> int:
    """Return the number of distinct prefixes before the first digit."""
    return len({re.split(r"\d", value, maxsplit=1)[0] for value in sample})


def _rank_heading(heading: str) -> int:
    """Return 0 for a heading that does not suggest symbols, and more for a more explicit one."""
    ranks = (rank for rank, pattern in enumerate(_HEADINGS, 1) if pattern.fullmatch(heading))
    return max(ranks, default=0)

"""What the exports share: genes in rows, and tab-separated text that has no quoting."""

import re
from collections.abc import Iterable, Mapping
from typing import TypeAlias

from genekin.clustering.ordering import OrderedAxis
from genekin.clustering.result import Result, get_fitted_analysis
from genekin.data.escaping import escape_formula
from genekin.storage import tsv
from genekin.storage.row_formatting import MatrixColumns

Files: TypeAlias = Mapping[str, Iterable[str | bytes]]
"""Each file's lines for `tsv.write_lines`, under the suffix of its name."""

_SEPARATORS = re.compile(r"[\t\n\r]")


def replace_separators(text: object) -> str:
    return _SEPARATORS.sub(" ", str(text))


def format_line(*fields: object) -> str:
    return "\t".join(format_fields(fields))


def format_fields(values: Iterable[object]) -> list[str]:
    """Return `values` as strings, without separators and with formulas escaped."""
    fields = list(map(str, values))
    text = "".join(fields)
    if _SEPARATORS.search(text):
        fields = list(map(replace_separators, fields))
    return list(map(escape_formula, fields)) if tsv.may_contain_formula(text) else fields


def arrange_values(result: Result, genes: OrderedAxis, samples: OrderedAxis) -> MatrixColumns:
    """Return the values in the order of `genes` and `samples`. A missing value is empty."""
    matrix = get_fitted_analysis(result).matrix
    values = matrix.orient_by_gene(matrix.values)[genes.indices]
    is_reordered = samples.indices.tolist() != list(range(values.shape[1]))
    return MatrixColumns(values.take(samples.indices, axis=1) if is_reordered else values, "")

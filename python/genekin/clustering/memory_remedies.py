"""Selects the advice for an analysis that does not fit in memory, so that following it succeeds."""

import math
from collections.abc import Sequence

from genekin.data.matrix import Matrix
from genekin.data.sparse import DENSE_REMEDY
from genekin.inputs.preprocessing import estimate_dense_step
from genekin.runtime.memory import DEFAULT_REMEDY, LARGE_FILE_REMEDY, Need

# The `matrix_copies` of the step `filter`.
_FILTER_COPIES = 4
_MIN_ADVISED_GENE_COUNT = 100
_SAFETY_FACTOR = 0.7


def select_remedy(
    parts: Sequence[Need], data: Matrix, matrix_requirement: Need, available_bytes: float
) -> str:
    """Return the remedy for an analysis of `data` whose `parts` exceed `available_bytes`.

    The largest part's remedy is advised only if the other parts fit. Otherwise the matrix must
    shrink; `matrix_requirement` is the part that is proportional to its size.
    """
    largest, required_bytes = max(parts), sum(part.bytes for part in parts)
    if largest.remedy != DEFAULT_REMEDY and required_bytes - largest.bytes < available_bytes:
        return largest.remedy
    if data.sparse is not None:
        return DENSE_REMEDY
    # Fewer genes reduce every part if they are the rows, and otherwise only the matrix's copies.
    gene_count = data.shape[data.axis == "samples"]
    reducible_bytes = required_bytes if data.axis == "genes" else matrix_requirement.bytes
    fraction = (available_bytes - (required_bytes - reducible_bytes)) / reducible_bytes
    advised_count = _SAFETY_FACTOR * fraction * gene_count
    filter_fits = estimate_dense_step(data, _FILTER_COPIES).bytes < available_bytes
    if advised_count < _MIN_ADVISED_GENE_COUNT or not filter_fits:
        return LARGE_FILE_REMEDY
    magnitude = 10 ** int(math.log10(advised_count))
    rounded_count = int(advised_count // magnitude * magnitude)
    return f"Keep fewer genes, as with the step `filter: {{top_variable: {rounded_count}}}`."

"""Compares clusters of different batches by their marker genes.

A marker is defined by a contrast within one batch, from which the batch effect cancels.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from genekin.plugin import Dataset, Floats, IntArray

# Both are summed counts of a cluster. A gene is compared if it has `_MIN_TOTAL_COUNT` in any.
_MIN_TOTAL_COUNT, _PSEUDOCOUNT = 20, 3
# Below this in every cluster, no change in a gene can be significant.
_MIN_DETECTED_COUNT = 8
_MIN_GENE_COUNT = 20


@dataclass(frozen=True)
class GeneMeans:
    """The linear expression of clusters. The matrices are clusters x genes."""

    means: Floats
    squared_errors: Floats
    """The squared standard errors of `means`."""
    count_units: Floats
    """For each cluster, what one count adds to a mean."""
    profiles: Floats
    """The natural logs of the well-expressed genes' means, less the effect of the depth."""


@dataclass(frozen=True)
class ProfileSource:
    """The genes behind the components, if they are known."""

    expression: Dataset | None

    @classmethod
    def from_dataset(cls, data: Dataset) -> Self:
        expression = data.expression
        has_genes = (
            data.components is not None
            and expression.scale == "log"
            and not expression.has_missing_values
            and not expression.find_outside(0, np.inf)
        )
        return cls(expression if has_genes else None)

    def compute_gene_means(self, clusters: list[IntArray]) -> GeneMeans | None:
        """Return the means of `clusters`, given as cell indices, or `None` for too few genes."""
        if self.expression is None:
            return None
        moments = zip(*map(self._compute_moments, clusters), strict=True)
        means, mean_squares, units = map(np.array, moments)
        sizes = np.array([len(cells) for cells in clusters])
        totals = means / np.mean(1 / sizes) / np.median(units)
        logs = np.log(totals[:, totals.max(axis=0) >= _MIN_TOTAL_COUNT] + _PSEUDOCOUNT)
        count_units = units / sizes
        is_detected = (means / count_units[:, None]).max(axis=0) >= _MIN_DETECTED_COUNT
        if min(logs.shape[1], is_detected.sum()) < _MIN_GENE_COUNT:
            return None
        return GeneMeans(
            means[:, is_detected],
            (mean_squares - means**2)[:, is_detected].clip(0) / sizes[:, None],
            count_units,
            logs - np.median(logs - logs.mean(axis=0), axis=1, keepdims=True),
        )

    def _compute_moments(self, cells: IntArray) -> tuple[Floats, Floats, float]:
        """Return each gene's mean and mean square, and the median nonzero value: about 1 count."""
        from scipy.sparse import csr_array

        assert self.expression is not None
        sparse = self.expression.sparse
        logs: Any = (
            csr_array(self.expression.values[:, cells].T)
            if sparse is None
            else sparse.take(cells).to_csr()
        )
        values = np.exp2(logs.data) - 1
        sums, square_sums = (
            np.bincount(logs.indices, weights, logs.shape[1]) for weights in (values, values**2)
        )
        unit = float(np.median(values[values > 0])) if values.any() else 1.0
        return sums / len(cells), square_sums / len(cells), unit


def sum_marker_losses(profiles: Floats, other_profiles: Floats) -> Floats:
    """Return how much of each cluster's markers each cluster of another batch lacks.

    Element (i, j) is the position of `other_profiles[j]` between `profiles[i]`, at 0, and
    `profiles[k]`, at 1, summed over all k other than i. A term is 0 for the same type, and 0.5 for
    a type that is unrelated to both. Each gene is weighted by the fourth power of its log fold
    change between i and k, so that on/off markers outweigh the noise of all other genes.
    """
    losses = np.zeros((len(profiles), len(other_profiles)))
    for index, profile in enumerate(profiles):
        contrasts = np.delete(profiles, index, axis=0) - profile
        contrasts /= (scale := np.abs(contrasts).max(initial=1e-150))
        squares = contrasts * contrasts
        weights = contrasts * squares / (squares * squares).sum(axis=1, keepdims=True).clip(1e-300)
        losses[index] = (other_profiles - profile) @ weights.sum(axis=0) / scale
    return losses


def compute_fourth_cumulant(log_fold_changes: Floats) -> float:
    """Return a measure of the on/off genes, to which a Gaussian change in all genes adds 0."""
    squares = (log_fold_changes - log_fold_changes.mean()) ** 2
    return float((squares**2).mean() - 3 * squares.mean() ** 2)

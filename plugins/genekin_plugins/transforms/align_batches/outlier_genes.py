"""Scores the genes that differ between two clusters by more than the batch effect explains.

A batch effect changes many genes moderately, and its large changes recur in other cell types. Two
related types differ by large changes in a few genes, which do not recur.
"""

from collections.abc import Sequence

import numpy as np

from genekin.plugin import BoolArray, Floats
from genekin_plugins.transforms.align_batches.profiles import GeneMeans

MAX_OUTLIER_SCORE = 0.045
"""Most pairs of one type score under 0.02, and most pairs of related types over 0.07."""
_MIN_SQUARED_Z = 6
_PSEUDOCOUNT = 2
# Ambient RNA and doublets add up to this fraction of the other clusters' expression to a cluster.
_AMBIENT_FRACTION = 0.1
# A variance floor for natural-log fold changes, so that small changes in precisely measured genes
# get low scores.
_MIN_EFFECT_VARIANCE = 0.04
# Only the genes below this quantile of the sampling variance estimate the center and the SD.
_PRECISE_GENE_QUANTILE = 0.2
_SD_PER_MAD = 1.4826


def _compute_log_fold_changes(
    genes: GeneMeans, rows_by_batch: Sequence[Sequence[int]], background: Floats | float
) -> tuple[Floats, Floats, BoolArray]:
    """Compare two batches by the average of their rows in `genes`, after adding `background`.

    Returns the centered log fold changes, their sampling variances by the delta method, and the
    mask of the precisely measured genes.
    """
    sides = [list(rows) for rows in rows_by_batch]
    count_units = [genes.count_units[side].mean() / len(side) for side in sides]
    background = background + _PSEUDOCOUNT * max(count_units)
    first_mean, second_mean = (genes.means[side].mean(axis=0) + background for side in sides)
    variances = sum(genes.squared_errors[side].mean(axis=0) / len(side) for side in sides)
    variances = (variances + background * sum(count_units)) / ((first_mean + second_mean) / 2) ** 2
    is_precise = variances <= np.quantile(variances, _PRECISE_GENE_QUANTILE)
    changes = np.log(second_mean / first_mean)
    return changes - np.median(changes[is_precise]), variances, is_precise


def compute_outlier_score(
    genes: GeneMeans, pair: Sequence[int], controls: Sequence[Sequence[int]]
) -> float:
    """Return the sum of the squared z-scores above `_MIN_SQUARED_Z`, per informative gene.

    `pair` has the indices in `genes` of one cluster of each batch. `controls` has other clusters
    of each batch, in the same order, whose difference estimates the batch effect. A gene counts
    only if its change is an outlier both before and after that estimate is subtracted.
    """
    ambient = _AMBIENT_FRACTION * np.delete(genes.means, list(pair), axis=0).mean(axis=0)
    changes, variances, is_precise = _compute_log_fold_changes(genes, [pair[:1], pair[1:]], ambient)
    batch_effects = _compute_log_fold_changes(genes, controls, 0)[0]
    # A gene that changes only in the controls is no outlier of this pair.
    residuals = (changes - batch_effects).clip(changes.clip(max=0), changes.clip(0))

    def estimate_effect_variance(values: Floats) -> float:
        total_variance = (_SD_PER_MAD * np.median(np.abs(values[is_precise]))) ** 2
        return float(
            max(total_variance - np.median(variances[is_precise]), 0) + _MIN_EFFECT_VARIANCE
        )

    change_variance, residual_variance = map(
        estimate_effect_variance, (changes, changes - batch_effects)
    )
    squared_z = np.minimum(
        changes**2 / (variances + change_variance),
        residuals**2 / (variances + min(residual_variance, change_variance)),
    )
    informative_gene_count = np.sum(change_variance / (variances + change_variance))
    return float((squared_z - _MIN_SQUARED_Z).clip(0).sum() / informative_gene_count)

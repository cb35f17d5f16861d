"""Distinguishes a gene that is absent in one condition from scattered dropouts."""

import numpy as np

from genekin import kernel
from genekin.data.dataset import Dataset
from genekin.errors import format_count
from genekin.runtime.arrays import BoolArray, Floats, IntArray

_MAX_FDR = 0.05
_MIN_CENSORING_Z = 3
_GENES_PER_BIN, _MAX_BIN_COUNT = 200, 10


def mask_zeros(data: Dataset) -> Dataset:
    """Replace each zero by a missing value, unless it shows that a gene is absent in a condition.

    Parameters
    ----------
    data : Dataset
        Values in which 0 means "not measured".

    Returns
    -------
    Dataset
        A copy with NaN for each scattered zero. Zeros that fill a group of replicates more often
        than dropouts would get the detection limit, which is the smallest positive value.
    """
    values = np.where(data.values == 0, np.nan, data.values)
    is_undetected = _find_undetected_groups(
        values, data.values == 0, data.columns.find_experiment_groups()
    )
    if gene_count := int(is_undetected.any(axis=1).sum()):
        values[is_undetected] = values[values > 0].min()
        data = data.with_notes(
            f"for {format_count(gene_count, 'gene')}, zeros in all replicates of a group were set "
            "to the smallest positive value, so the fold change is a lower bound"
        )
    return data.with_values(values, slope=lambda: 1)


def fill_undetected(data: Dataset) -> Dataset:
    """Set the missing values that show that a gene is absent in a condition to the detection limit.

    Parameters
    ----------
    data : Dataset
        Abundances, logged or not.

    Returns
    -------
    Dataset
        `data` itself, unless weak genes are missing more often than strong ones and missing values
        fill a group of replicates more often than dropouts would. Those get the smallest value.
    """
    if not data.has_missing_values:
        return data
    is_missing = np.isnan(data.values)
    groups = data.columns.find_experiment_groups()
    is_undetected = _find_undetected_groups(data.values, is_missing, groups)
    if not is_undetected.any() or not _is_left_censored(data.values[~is_undetected.any(axis=1)]):
        return data
    values = np.where(is_undetected, np.nanmin(data.values), data.values)
    return data.with_values(values, slope=lambda: 1).with_notes(
        f"for {format_count(int(is_undetected.any(axis=1).sum()), 'gene')}, missing values in all "
        "replicates of a group were set to the smallest value, so the fold change is a lower bound"
    )


def _is_left_censored(values: Floats) -> bool:
    """Return whether genes of lower abundance have more missing values."""
    values = values[~np.isnan(values).all(axis=1)]
    missing_counts = np.isnan(values).sum(axis=1)
    if not len(values) or not np.ptp(missing_counts):
        return False
    medians = np.nanmedian(values, axis=1)
    ranks = np.sort(medians).searchsorted(medians)
    covariance = np.mean((ranks - ranks.mean()) * missing_counts)
    standard_error = ranks.std() * missing_counts.std() / np.sqrt(len(values))
    return bool(covariance < -_MIN_CENSORING_Z * standard_error)


def _find_undetected_groups(values: Floats, is_dropout: BoolArray, groups: IntArray) -> BoolArray:
    """Return the mask of the dropouts that fill a group of replicates more often than by chance.

    `values` are NaN where they are not measured. A gene must be measured in all replicates of
    another group. Its dropout rate is that of genes of similar abundance, in the same samples.
    """
    is_measured = ~np.isnan(values)
    indicators = (groups[:, None] == np.flatnonzero(np.bincount(groups) > 1)).astype(float)
    sizes = indicators.sum(axis=0)
    is_complete = is_measured @ indicators == sizes
    genes = np.flatnonzero(is_complete.any(axis=1))
    # A gene that is complete only in the tested group would bias that group's rate downwards.
    is_eligible = is_complete[genes].sum(axis=1, keepdims=True) > is_complete[genes]
    mask = np.zeros(values.shape, bool)
    missing_counts = is_dropout[genes] @ indicators
    if not (is_absent := missing_counts == sizes).any():
        return mask
    abundances = np.nanmedian(values[genes], axis=1)
    bin_count = min(len(genes) // _GENES_PER_BIN + 1, _MAX_BIN_COUNT)
    bins = np.searchsorted(np.quantile(abundances, np.arange(1, bin_count) / bin_count), abundances)
    p = np.ones(is_absent.shape)
    for rows in (bins == index for index in np.unique(bins)):
        is_reference = ~is_absent[rows] & is_eligible[rows]
        dropout_counts = (missing_counts[rows] * is_reference).sum(axis=0)
        rates = (dropout_counts + 1) / (sizes * is_reference.sum(axis=0) + 1)
        p[rows] = np.where(is_absent[rows], rates**sizes, 1)
    is_significant = kernel.benjamini_hochberg(p.ravel()).reshape(p.shape) <= _MAX_FDR
    mask[genes] = is_significant @ indicators.T > 0
    return mask

"""Ranks a benchmark's analyses. The independent unit is the group of data sets, never the seed."""

import math
from collections.abc import Mapping

import numpy as np
import pandas as pd

from genekin.contract.declarations import Measure
from genekin.runtime.arrays import Floats

CONFIDENCE_LEVEL = 0.95
_MAX_EXACT_TEST_SIZE = 200
# Scores that differ only by rounding error are tied.
_TIE_DECIMALS = 12


def rank_analyses(fits: pd.DataFrame, measure: Measure, groups: Mapping[str, str]) -> pd.DataFrame:
    """Return a row for each analysis, best first. docs/benchmarking.md defines the columns.

    Parameters
    ----------
    fits : DataFrame
        A row for each fit: `dataset`, `analysis`, `seed`, the costs, and a column for `measure`,
        which is NaN if the fit failed.
    measure : Measure
        The score to rank by.
    groups : mapping of str to str
        The group of each data set.
    """
    values = fits[measure.name].where(np.isfinite(fits[measure.name]))
    losses = (-values if measure.best == "highest" else values).round(_TIE_DECIMALS)
    blocks = losses.fillna(math.inf).groupby([fits["dataset"], fits["seed"]])
    # Failed fits all get the last rank, so that a failure costs as much when others fail too.
    ranks = blocks.rank().where(values.notna(), fits["analysis"].nunique())

    def average_by_group(column: "pd.Series[float]") -> pd.DataFrame:
        """Return groups x analyses: the mean over the seeds, then over the group's data sets."""
        by_dataset = column.groupby([fits["dataset"], fits["analysis"]]).mean().unstack()
        by_group = by_dataset.groupby(by_dataset.index.map(groups)).mean()
        return by_group.reindex(columns=fits["analysis"].unique())

    group_ranks, by_analysis = average_by_group(ranks), fits.groupby("analysis")
    table = pd.concat(
        [
            _estimate_means(group_ranks, "mean_rank").clip(1, group_ranks.shape[1]),
            _estimate_means(average_by_group(values), "mean_score"),
        ],
        axis=1,
    ).sort_values("mean_rank", kind="stable")
    differences = group_ranks.sub(group_ranks[table.index[0]], axis=0).round(_TIE_DECIMALS)
    # The best analysis is selected from the data, so the correction is for all pairs.
    pair_count = math.comb(len(table), 2)
    table["p_versus_best"] = [
        math.nan,
        *(
            min(pair_count * compute_signed_rank_p(differences[name].to_numpy()), 1)
            for name in table.index[1:]
        ),
    ]
    variances = values.groupby([fits["analysis"], fits["dataset"]]).var()
    table["seed_sd"] = variances.groupby("analysis").mean() ** 0.5
    table["failed_fits"] = values.isna().groupby(fits["analysis"]).sum()
    table["median_cpu_seconds"] = by_analysis["cpu_seconds"].median()
    table["max_peak_memory_mb"] = by_analysis["peak_memory_mb"].max()
    table = table.rename_axis("analysis").reset_index()
    table.insert(0, "rank", table["mean_rank"].round(_TIE_DECIMALS).rank(method="min").astype(int))
    return table


def _estimate_means(by_group: pd.DataFrame, name: str) -> pd.DataFrame:
    """Return each column's mean and its t interval, which is NaN for a single group."""
    from scipy.special import stdtrit

    means = by_group.mean()
    margins = by_group.sem() * stdtrit(by_group.count() - 1, (1 + CONFIDENCE_LEVEL) / 2)
    return pd.DataFrame(
        {name: means, f"{name}_low": means - margins, f"{name}_high": means + margins}
    )


def compute_signed_rank_p(differences: Floats) -> float:
    """Return the two-sided p-value of Wilcoxon's signed-rank test, which is exact with ties too."""
    differences = differences[differences != 0]
    doubled_ranks = (2 * pd.Series(np.abs(differences)).rank()).to_numpy(int)
    total, positive_sum = doubled_ranks.sum(), doubled_ranks[differences > 0].sum()
    statistic = min(positive_sum, total - positive_sum)
    if len(differences) > _MAX_EXACT_TEST_SIZE:
        deviation = math.sqrt(np.square(doubled_ranks, dtype=float).sum()) / 2
        return math.erfc((total / 2 - statistic) / deviation / math.sqrt(2))
    probabilities = np.ones(1)
    for rank in map(int, doubled_ranks):
        probabilities = (np.pad(probabilities, (0, rank)) + np.pad(probabilities, (rank, 0))) / 2
    return min(2 * float(probabilities[: statistic + 1].sum()), 1.0)

"""Selects the k whose consensus clusters are the separated groups, if stability misses it."""

from dataclasses import replace

import numpy as np

from genekin.plugin import Floats, IntArray, Matrix
from genekin_plugins.algorithms.consensus.decision import MAX_DISTINCT_PAC
from genekin_plugins.algorithms.consensus.matrix import Summary, summarize_resamples
from genekin_plugins.algorithms.consensus.resampling import Resampler
from genekin_plugins.algorithms.consensus.settings import ConsensusClustering
from genekin_plugins.algorithms.consensus.subgroups import (
    has_deep_valleys,
    merge_unseparated_clusters,
    separates_groups,
    split_separated_groups,
)

# One start of k-means often splits a large group instead of separating a small one.
_REFIT_START_COUNTS = 30, 150
# With this many rows for each column, a start is faster on the values than on their distances.
_MIN_ROWS_PER_COLUMN = 50


def add_kmeans_starts(
    settings: ConsensusClustering, start_count: int = _REFIT_START_COUNTS[0]
) -> ConsensusClustering | None:
    """Return `settings` with many starts; `None` unless `by` is k-means with default starts."""
    if settings.by.get("algorithm") != "kmeans" or "starts" in settings.by:
        return None
    return settings.model_copy(update={"by": {**settings.by, "starts": start_count}})


def refine_cut(
    data: Matrix,
    values: Floats,
    settings: ConsensusClustering,
    summaries: dict[int, Summary],
    stable_k: int,
    finest_groups: IntArray,
    rng: np.random.Generator,
) -> Summary | None:
    """Return the summary that has the separated groups, or `None` to retain that of `stable_k`.

    `finest_groups` is the cut at the largest k, merged by valleys.
    """

    def refit_groups(groups: IntArray) -> Summary | None:
        if (k := int(groups.max()) + 1) not in summaries:
            return None
        summary = summaries[k]
        for start_count in _REFIT_START_COUNTS:
            if (refit_settings := add_kmeans_starts(settings, start_count)) is None:
                break
            resampler = Resampler.create(refit_settings, [k])
            if data.shape[0] >= _MIN_ROWS_PER_COLUMN * data.shape[1]:
                resampler = replace(resampler, kmeans=None)
            resamples = resampler.cluster_resamples(data, int(rng.integers(2**62)))[0]
            summary = summarize_resamples(resamples, k)
            if summary[0].scores["pac"] <= MAX_DISTINCT_PAC or not has_deep_valleys(values, groups):
                break
        return summary if separates_groups(summary[0].labels, groups) else None

    stable_fit = summaries[stable_k][0]
    parts = split_separated_groups(values, stable_fit.labels, max(summaries), rng)
    groups = merge_gradient_parts(values, parts, settings)
    is_unchanged = stable_k == groups.max() + 1 == parts.max() + 1
    # A rare group explains little of its cluster's variance, so only the finest cut reveals it.
    is_unstable = is_unchanged and stable_fit.scores["pac"] > MAX_DISTINCT_PAC
    if (
        (is_unstable or not separates_groups(groups, finest_groups))
        and has_deep_valleys(values, finest_groups)
        and (summary := refit_groups(finest_groups))
        and summary[0].scores["pac"] <= MAX_DISTINCT_PAC
    ):
        return summary
    return None if is_unchanged else refit_groups(groups)


def merge_gradient_parts(
    values: Floats, labels: IntArray, settings: ConsensusClustering
) -> IntArray:
    """Return `labels` merged by valleys, unless that leaves one group, which `p_uniform` tests."""
    # A valley is measured between two centers, which requires the convex clusters of k-means.
    if settings.by.get("algorithm") != "kmeans":
        return labels
    merged = merge_unseparated_clusters(values, labels)
    return merged if merged.max() else labels

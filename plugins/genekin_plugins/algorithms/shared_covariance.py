"""Samples partitions of wide rows under one covariance matrix, for `crc` and `imm`.

Their published models take each column as independent evidence. A continuous program that moves
many genes together then divides a subtype of samples, or hides the subtypes if it is stronger. A
covariance that all clusters share absorbs such programs.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from genekin import kernel
from genekin.plugin import Floats, IntArray
from genekin_plugins.algorithms.density import measure_valleys
from genekin_plugins.algorithms.mcmc import scale_columns_to_unit_rms
from genekin_plugins.algorithms.merging.correlation import (
    MAX_DISTANT_VALLEY,
    MIN_ROWS,
    has_separated_clusters,
)
from genekin_plugins.algorithms.merging.unimodal import (
    has_only_bimodal_pairs,
    merge_unimodal_pairs,
    whiten_within_clusters,
)
from genekin_plugins.algorithms.merging.valleys import merge_by_valley, merge_label_pair
from genekin_plugins.algorithms.noise_spectrum import (
    compute_singular_values,
    equalize_column_noise,
    find_significant_axes,
    has_correlated_residuals,
)

# With fewer rows for each component, some direction separates them by chance.
_MIN_ROWS_PER_COMPONENT = 2
_MAX_COMPONENTS = 20
_PILOT_SWEEPS, _SEARCH_STARTS, _PRIOR_COUNT = 8, 32, 3
_MIN_RELATIVE_VARIANCE = 1e-6
# Kass and Raftery's (1995) bound for strong evidence.
_MIN_LOG_BAYES_FACTOR = 3


@dataclass(frozen=True)
class SharedCovariance:
    """The principal component scores that were sampled, and the prior of their covariance."""

    scores: Floats
    prior_variance: float

    @property
    def prior_df(self) -> int:
        return int(self.scores.shape[1]) + 2

    def sample_chains(self, schedule: kernel.Schedule, starts: Sequence[IntArray]) -> kernel.Chains:
        return kernel.sample_shared_covariance(
            self.scores,
            schedule,
            shrinkage=1,
            prior_df=self.prior_df,
            prior_variance=self.prior_variance,
            initial_labels=starts,
        )

    def whiten_scores(self, labels: IntArray) -> Floats:
        """Return the scores in coordinates in which the clusters' posterior covariance is round."""
        return whiten_within_clusters(self.scores, labels, self.prior_df * self.prior_variance)

    def merge_clusters(self, labels: IntArray) -> IntArray:
        """Merge the clusters that are no separate modes, such as the parts of a skewed program."""
        labels = merge_unimodal_pairs(self.whiten_scores, labels)
        return self._merge_weak_splits(merge_by_valley(self.whiten_scores(labels), labels))

    def _merge_weak_splits(self, labels: IntArray) -> IntArray:
        """Merge adjacent clusters unless the posterior strongly favors their separation.

        Among few rows in several dimensions, some direction shows a valley by chance.
        """
        # Without moves, each chain reports the log posterior of its initial partition.
        schedule = kernel.Schedule(seed=0, chains=2, sweeps=1, proposals=0, gibbs_moves=False)
        while labels.max():
            valleys = measure_valleys(self.whiten_scores(labels), labels)
            if valleys.max() <= MAX_DISTANT_VALLEY:
                break
            merged_labels = merge_label_pair(labels, *divmod(int(valleys.argmax()), len(valleys)))
            log_posteriors = self.sample_chains(schedule, [labels, merged_labels]).log_posteriors
            if log_posteriors[0, 0] - log_posteriors[1, 0] >= _MIN_LOG_BAYES_FACTOR:
                break
            labels = merged_labels
        return labels


def sample_wide_rows(
    values: Floats,
    schedule: kernel.Schedule,
    sample_diagonal: Callable[[kernel.Schedule], kernel.Chains],
) -> tuple[kernel.Chains, SharedCovariance | None]:
    """Sample under a shared covariance if the rows need and fit one, or else by `sample_diagonal`.

    `values` has centered columns, and may have missing values. The model is `None` if diagonal.
    """
    if len(values) >= MIN_ROWS:
        pilot = replace(schedule, chains=1, sweeps=_PILOT_SWEEPS, burn_in=None)
        points, pilot_labels = _standardize_columns(values), sample_diagonal(pilot).best_labels[0]
        if _has_programs(points, pilot_labels) and (found := _fit_model(points, pilot)):
            model, labels = found
            return model.sample_chains(schedule, [labels]), model
    return sample_diagonal(schedule), None


def _has_programs(points: Floats, labels: IntArray) -> bool:
    """Return whether the columns are correlated within the modes that the clusters form."""
    if has_correlated_residuals(points, labels):
        return True
    if not (labels.max() and points.any()) or not len(axes := find_significant_axes(points)):
        return False
    # Clusters in the tail of a single program can absorb nearly all of its variance.
    scores = points @ axes.T
    mode_labels = merge_unimodal_pairs(lambda _: scores, labels)
    return mode_labels.max() < labels.max() and has_correlated_residuals(points, mode_labels)


def _standardize_columns(values: Floats) -> Floats:
    """Scale the columns, and fill missing values so that a row's expected scores are unchanged."""
    points = np.nan_to_num(scale_columns_to_unit_rms(values))
    points *= values.shape[1] / np.isfinite(values).sum(axis=1, keepdims=True).clip(1)
    centred: Floats = points - points.mean(axis=0)
    return centred


def _fit_model(points: Floats, pilot: kernel.Schedule) -> tuple[SharedCovariance, IntArray] | None:
    """Return the most probable model and partition, or `None` if the diagonal model is better."""
    points = equalize_column_noise(points)
    # A component of noise only adds parameters, but an omitted one can hide a subtype.
    row_count, axes = len(points), find_significant_axes(points, min_edge_ratio=1)
    dimension = min(len(axes), row_count // _MIN_ROWS_PER_COMPONENT, _MAX_COMPONENTS)
    if not dimension:
        return None
    scores = points @ axes[:dimension].T
    squares = (scores**2).sum(axis=0)
    omitted_squares = compute_singular_values(points - scores @ axes[:dimension])[0] ** 2
    # The variance within clusters lies between that of the first omitted component and that of a
    # typical retained one. The marginal likelihood selects it, together with the partition.
    prior_squares = np.geomspace(
        max(omitted_squares, _MIN_RELATIVE_VARIANCE * squares.max()),
        np.exp(np.log(squares).mean()),
        _PRIOR_COUNT,
    )
    models = [SharedCovariance(scores, total / row_count) for total in prior_squares]
    starts = _propose_partitions(scores, pilot.seed)
    searches = [model.sample_chains(replace(pilot, chains=len(starts)), starts) for model in models]
    log_posteriors = np.array([search.best_log_posteriors for search in searches])
    model_index, chain_index = np.unravel_index(log_posteriors.argmax(), log_posteriors.shape)
    model, labels = models[model_index], searches[model_index].best_labels[chain_index]
    return (model, labels) if _is_preferable_to_diagonal(model, labels) else None


def _is_preferable_to_diagonal(model: SharedCovariance, labels: IntArray) -> bool:
    """Return whether a program is stronger than the clusters, or these are well separated.

    Otherwise the diagonal model follows the clusters too. It is then the more robust one, because a
    shared covariance divides clusters that differ in shape.
    """
    # The clusters in a program's tails belong to its variance. Tails hold a minority of the rows,
    # so merges that affect more rows have joined small subtypes instead.
    merged_labels = model.merge_clusters(labels)
    core_sizes = [
        np.bincount(labels[merged_labels == label]).max() for label in np.unique(merged_labels)
    ]
    if 2 * sum(core_sizes) > len(labels):
        labels = merged_labels
    means = kernel.compute_cluster_means(model.scores, labels)[labels]
    if np.linalg.norm(model.scores - means, 2) >= np.linalg.norm(means, 2):
        return True
    points = model.whiten_scores(labels)
    return has_separated_clusters(points, labels) or has_only_bimodal_pairs(points, labels)


def _propose_partitions(scores: Floats, seed: int) -> list[IntArray]:
    """Return one cluster, and k-means on the sphered scores, where no program dominates."""
    row_count, dimension = scores.shape
    sphered, max_k = scores / scores.std(axis=0), min(2 * dimension + 1, row_count // 2)
    ks = np.resize(np.arange(2, max_k + 1), _SEARCH_STARTS - 1).tolist()
    fits = (
        kernel.fit_kmeans(sphered, {k: seed ^ index}, starts=3)[k] for index, k in enumerate(ks)
    )
    return [np.zeros(row_count, int), *(fit.labels for fit in fits if fit)]

"""Compares the data's consensus with that of reference data sets that have no clusters."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from genekin import kernel
from genekin.plugin import Floats, IntArray, Matrix, is_correlation, run_all
from genekin_plugins.algorithms.consensus.resampling import (
    Resampler,
    compute_dispersion,
    compute_pac,
    compute_squared_distances,
)
from genekin_plugins.algorithms.consensus.settings import MIN_REFERENCES
from genekin_plugins.algorithms.consensus.subgroups import MIN_GROUP_SIZE

_MAX_TEST_ROWS = 500
# The references' statistics are averaged or ranked, and so need fewer resamples than the data's.
_MAX_REFERENCE_RESAMPLES = 40
# Added to a PAC before its logarithm, so that differences between tiny values count for little.
_PAC_OFFSET = 0.01
_PROJECTION_COUNT = 10
_MIN_TEST_ROWS_PER_GROUP = 5

Distribution = Literal["gaussian", "uniform"]


@dataclass(frozen=True)
class NullModel:
    """Draws references with the rows' mean and covariance, along their principal axes.

    Given their scatter matrix, Gaussian rows have uniformly distributed left singular vectors,
    whatever the true covariance. References drawn that way give an exact test, also where the
    columns outnumber the rows and draws from the sample covariance would be too elongated.
    """

    mean: Floats
    centred: Floats
    left_vectors: Floats
    singular_values: Floats
    is_spherical: bool
    """Whether the rows have nearly one length, as standardized rows do."""

    @classmethod
    def fit(cls, values: Floats) -> Self:
        mean = values.mean(axis=0)
        centred = values - mean
        is_wide = centred.shape[1] > len(centred)
        variances, vectors = kernel.gram_eigendecomposition(centred, of_rows=is_wide)
        components = np.flatnonzero(variances > 1e-12 * variances[-1])[::-1][: len(values) - 1]
        singular_values, vectors = np.sqrt(variances[components]), vectors[:, components]
        left_vectors = vectors if is_wide else centred @ vectors / singular_values
        # An eigenvector's sign is arbitrary, and would depend on the order of the columns.
        left_vectors *= np.where(np.linspace(1, 2, len(values)) @ left_vectors < 0, -1, 1)
        lengths = np.linalg.norm(values, axis=1)
        # Isotropic Gaussian rows of this variance would have lengths of about this SD.
        gaussian_length_sd = np.sqrt(np.mean(centred**2) / 2)
        is_spherical = bool(lengths.std() < gaussian_length_sd / 2)
        return cls(mean, centred, left_vectors, singular_values, is_spherical)

    def draw_scores(self, rng: np.random.Generator, distribution: Distribution) -> Floats:
        """Return a reference as rows x principal axes, with the data's covariance."""
        draw = rng.random if distribution == "uniform" else rng.standard_normal
        scores = self._match_covariance(draw(self.left_vectors.shape))
        if not self.is_spherical:
            return scores
        # Rows on a sphere cluster more tightly than Gaussian ones, so the reference gets both the
        # data's row length and their covariance, by alternating projections.
        offset = self.left_vectors.T @ (self.centred @ self.mean) / self.singular_values
        remainder = max(self.mean @ self.mean - offset @ offset, 0)
        for _ in range(_PROJECTION_COUNT):
            rows = scores + offset
            lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows) + remainder)
            scores = self._match_covariance(rows / lengths[:, None])
        return scores

    def has_heavy_tails(self, rng: np.random.Generator) -> bool:
        """Return whether the rows' distances from their mean vary more than in Gaussian rows."""

        def sum_fourth_powers(rows: Floats) -> float:
            return float((((rows / self.singular_values[0]) ** 2).sum(axis=1) ** 2).sum())

        observed = sum_fourth_powers(self.centred)
        return all(
            sum_fourth_powers(self.draw_scores(rng, "gaussian")) < observed
            for _ in range(MIN_REFERENCES)
        )

    def convert_to_values(self, scores: Floats) -> Floats:
        """Return the rows in the data's columns."""
        loadings = self.left_vectors.T @ self.centred
        values: Floats = (scores / self.singular_values) @ loadings + self.mean
        return values

    def _match_covariance(self, rows: Floats) -> Floats:
        basis, triangle = np.linalg.qr(rows - rows.mean(axis=0))
        scores: Floats = basis * np.copysign(self.singular_values, triangle.diagonal())
        return scores


@dataclass(frozen=True)
class Comparison:
    """Statistics as data sets x ks, with the data first and then each reference."""

    ks: Sequence[int]
    pac: Floats
    dispersion: Floats

    @property
    def relative_stability(self) -> Floats:
        """By k: the mean log PAC of the references less that of the data (John et al. 2020)."""
        logs = compute_log_pac(self.pac)
        stability: Floats = logs[1:].mean(axis=0) - logs[0]
        return stability

    @property
    def p_value(self) -> float:
        """The data's rank among all data sets by tightness, which is summed over k."""
        logs = np.log(self.dispersion + 1e-12)
        z_scores = (logs.mean(axis=0) - logs) / (logs.std(axis=0) + 1e-9)
        # The weights are 1 / k, since adjacent large k give nearly the same partitions and would
        # otherwise dominate the sum.
        tightness = z_scores.clip(0) ** 2 @ (1 / np.array(self.ks))
        return float(np.mean(tightness >= tightness[0] - 1e-6))


def compute_log_pac(pac: Floats) -> Floats:
    return np.log(pac + _PAC_OFFSET)


def compute_complete_rows(data: Matrix, metric: str) -> Floats:
    """Return the rows with column means for missing values; of unit length for a correlation."""
    values = data.values
    if is_correlation(metric):
        values = kernel.normalize_rows(values, centre=not metric.endswith("cosine"))
    if not np.isnan(values).any():
        return values
    return np.where(np.isnan(values), np.nan_to_num(kernel.compute_column_means(values)), values)


def select_test_rows(groups: IntArray, rng: np.random.Generator) -> IntArray:
    """Return random rows for the comparisons, and more of each of `groups` that has few of them."""
    if len(groups) <= _MAX_TEST_ROWS:
        return np.arange(len(groups))
    order = rng.permutation(len(groups))
    additions = [
        order[groups[order] == group][:_MIN_TEST_ROWS_PER_GROUP]
        for group in np.flatnonzero(np.bincount(groups) >= MIN_GROUP_SIZE)
    ]
    return np.unique(np.concatenate([order[:_MAX_TEST_ROWS], *additions]))


def compare_with_references(
    data: Matrix, resampler: Resampler, rng: np.random.Generator, distribution: Distribution
) -> Comparison | None:
    """Cluster resamples of the data and of each reference alike. `None` if all rows are equal."""
    metric = resampler.settings.metric or "euclidean"
    values = compute_complete_rows(data, metric)
    if not np.ptp(values, axis=0).any():
        return None
    null = NullModel.fit(values)
    seeds = rng.integers(2**62, size=1 + resampler.settings.references).tolist()

    resample_count = min(resampler.settings.resamples, _MAX_REFERENCE_RESAMPLES)
    reference_settings = resampler.settings.model_copy(update={"resamples": resample_count})

    def score_data_set(index: int) -> Floats:
        scores, sampler = null.left_vectors * null.singular_values, resampler
        if index:
            scores = null.draw_scores(np.random.default_rng([seeds[index], 1]), distribution)
            sampler = replace(resampler, settings=reference_settings)
        if sampler.kmeans:
            squared_distances = kernel.Distances.between(scores, "euclidean").to_square() ** 2
            labels = sampler.cluster_distances(squared_distances, seeds[index])
        else:
            rows = replace(data, storage=null.convert_to_values(scores) if index else values)
            squared_distances = compute_squared_distances(rows, metric)
            labels = sampler.cluster_resamples(rows, seeds[index])
        return _compute_statistics(labels, squared_distances)

    statistics = np.array(run_all(score_data_set, range(len(seeds)), "references"))
    return Comparison(resampler.ks, statistics[:, :, 0], statistics[:, :, 1])


def compare_directions(
    data: Matrix, resampler: Resampler, rng: np.random.Generator
) -> Comparison | None:
    """Compare the rows' directions from their median with references; `None` without heavy tails.

    Outliers make clusters tight, but the directions of one group do not depend on its tails.
    """
    values = compute_complete_rows(data, resampler.settings.metric or "euclidean")
    if not NullModel.fit(values).has_heavy_tails(rng):
        return None
    directions = kernel.normalize_rows(values - np.median(values, axis=0), centre=False)
    direction_data = replace(data, storage=np.nan_to_num(directions))
    return compare_with_references(direction_data, resampler, rng, "gaussian")


def _compute_statistics(labels: IntArray, squared_distances: Floats) -> Floats:
    matrices = (kernel.Draws(resamples).pairwise() for resamples in labels)
    return np.array([(compute_pac(m), compute_dispersion(m, squared_distances)) for m in matrices])

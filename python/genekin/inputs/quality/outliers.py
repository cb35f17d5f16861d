"""Finds shallow libraries, and samples that resemble no other sample."""

from dataclasses import dataclass, replace

import numpy as np

from genekin import kernel
from genekin.inputs.design.factors import Design, count_levels
from genekin.inputs.quality.sample_logs import (
    SampleLogs,
    compute_principal_axes,
    compute_row_quantiles,
    select_variable_genes,
)
from genekin.inputs.quality.swaps import build_projection
from genekin.runtime.arrays import Floats, IntArray

_MIN_DISTANCE_RATIO = 2.5
# The distances among a few replicates are a noisy reference. This weight lowers the required ratio
# to them from `_MIN_DISTANCE_RATIO` to 2.
_REPLICATE_WEIGHT = 0.8
# In a heterogeneous cohort, a value must also be this many robust SDs from the median, as logs.
_MIN_Z_SCORE, _MAD_TO_SD = 3.0, 1.4826
_MIN_SAMPLE_COUNT, _MIN_GENE_COUNT = 4, 50
_MAX_OUTLIER_FRACTION = 0.1
_MIN_MEDIAN_SIZE, _BACKFIT_ITERATION_COUNT = 3, 2
# A library is shallow below `_MIN_DEPTH_FRACTION` of the median depth. It is also shallow below
# `_LOW_DEPTH_FRACTION` if its nearest-neighbor distance is raised by `_MIN_NOISE_RATIO`.
_MIN_DEPTH_FRACTION, _LOW_DEPTH_FRACTION, _MIN_NOISE_RATIO = 0.02, 0.1, 1.25
_MIN_PAIR_RATIO, _MIN_FAR_DISTANCE_RATIO = 1.5, 1.15
_SHARED_AXIS_COUNT, _MAX_SHARED_FRACTION = 10, 0.5
_MAX_SMALL_DESIGN_SIZE, _TOLERANCE = 12, 1e-8
# The fraction of a prediction error by which its sample deviates from the others: 1 for a defective
# sample, and 1/2 for each of two replicates that are equally variable.
_MIN_SOURCE_FRACTION = 0.75
_SHARED_GENE_COUNT, _SHARED_SAMPLE_COUNT = 2000, 200


def find_outliers(
    logs: SampleLogs, design: Design, samples: IntArray, depths: Floats | None
) -> tuple[dict[int, str], dict[int, str]]:
    """Find the outliers among `samples`.

    Parameters
    ----------
    logs : SampleLogs
        The values of all samples.
    design : Design
        The factors of all samples. A difference that they can explain makes no outlier.
    samples : ndarray of int
        The indices of the samples to assess.
    depths : ndarray of float, optional
        Each sample's total, if the values are read counts.

    Returns
    -------
    outliers, retained : dict of int to str
        The evidence for each outlier, and for each sample that is as distant as one but whose
        difference may be real.
    """
    outliers: dict[int, str] = {}
    if logs.values.shape[1] < _MIN_GENE_COUNT:
        return outliers, {}
    unadjusted, logs = logs, _remove_known_effects(logs, design)
    search = _Search.build(logs, design, samples)
    if depths is not None and (outliers := _find_shallow_libraries(search, depths)):
        search = _Search.build(logs, design, np.setdiff1d(samples, list(outliers)))
    retained = {}
    for sample in search.list_candidates():
        if len(search.samples) < _MIN_SAMPLE_COUNT:
            break
        ratio = search.compute_distance_ratio(sample)
        if not ratio > _MIN_DISTANCE_RATIO:
            continue
        evidence = f"{ratio:.1f} times the typical distance to the nearest sample"
        if explanation := search.explain_distance(sample):
            retained[sample] = f"{evidence}, but {explanation}"
        else:
            outliers[sample] = evidence
            search = replace(search, samples=search.samples[search.samples != sample])
    if not outliers and len(samples) <= _MAX_SMALL_DESIGN_SIZE:
        outliers = _find_residual_outlier(unadjusted, design, samples)
    return outliers, {sample: text for sample, text in retained.items() if sample not in outliers}


def _find_residual_outlier(logs: SampleLogs, design: Design, samples: IntArray) -> dict[int, str]:
    """Find a sample that the design's linear model, fitted to the other samples, fails to predict.

    In a small design, a nearest neighbor differs by a group, batch or subject effect too, so the
    distances understate an outlier.
    """
    if not design.has_replicates:
        return {}
    values, groups = np.nan_to_num(logs.values[samples]), design.group[samples]
    projection = build_projection(design.batch[samples], design.subject[samples], groups)
    for index in np.flatnonzero(np.diag(projection) > _TOLERANCE):
        # The deletion formulas of least squares.
        column = projection[index] / projection[index, index]
        errors, reduced = column @ values, projection - np.outer(column, projection[index])
        is_informative = np.diag(reduced) > _TOLERANCE
        if not is_informative.any():
            continue
        noise = np.abs(reduced[is_informative] @ values).mean(axis=1)
        noise /= np.sqrt(np.diag(reduced)[is_informative])
        replicate_noise = noise[groups[is_informative] == groups[index]]
        typical = max(noise.mean(), _REPLICATE_WEIGHT * replicate_noise.max(initial=0))
        residual = np.abs(errors).mean() * np.sqrt(projection[index, index])
        # Two samples can have the same residuals. Only the defective one deviates from the rest.
        deviation = values[index] - np.median(np.delete(values, index, axis=0), axis=0)
        is_source = deviation @ errors > _MIN_SOURCE_FRACTION * (errors @ errors)
        if is_source and residual > _MIN_DISTANCE_RATIO * typical > _TOLERANCE:
            return {int(samples[index]): f"{residual / typical:.1f} times the typical residual"}
    return {}


def _remove_known_effects(logs: SampleLogs, design: Design) -> SampleLogs:
    """Remove the effects that separate a sample from its nearest neighbor by design.

    That neighbor is a replicate in another batch, or the same subject in another group. The
    effects are medians, so that an outlier does not move the other samples of its level.
    """
    values = logs.values
    for codes, other_codes in (design.batch, design.group), (design.group, design.subject):
        is_factor = codes.any() and (codes is design.batch or other_codes.any())
        if not is_factor or np.bincount(codes).min() < _MIN_MEDIAN_SIZE:
            continue
        effects = np.zeros((count_levels(codes), values.shape[1]))
        for _ in range(_BACKFIT_ITERATION_COUNT):
            means = kernel.compute_cluster_means(
                values - effects[codes], other_codes, count_levels(other_codes)
            )
            residuals = np.nan_to_num(values - means[other_codes])
            effects = kernel.compute_cluster_means(residuals, codes, len(effects))
        for level in range(len(effects)):
            effects[level] = np.median(residuals[codes == level], axis=0)
        values = values - effects[codes]
    return replace(logs, values=values)


def _compute_log_limit(values: Floats, direction: int) -> float:
    """Return the value that is `_MIN_Z_SCORE` robust SDs above or below the median, as logs."""
    logs = np.log(values[values > 0])
    deviation = _MAD_TO_SD * np.median(np.abs(logs - np.median(logs)))
    return float(np.exp(np.median(logs) + direction * _MIN_Z_SCORE * deviation))


def _find_shallow_libraries(search: "_Search", depths: Floats) -> dict[int, str]:
    samples, groups = search.samples, search.design.group[search.samples]
    if not (median_depth := np.median(depths[samples])):
        return {}
    fractions, distances = depths[samples] / median_depth, search.distances[samples]
    is_noisy = distances > _MIN_NOISE_RATIO * _compute_median(distances)
    is_noisy &= fractions < _compute_log_limit(fractions, -1)
    is_shallow = (fractions < _MIN_DEPTH_FRACTION) | (fractions < _LOW_DEPTH_FRACTION) & is_noisy
    # A depth that all replicates of a group share is a property of that group.
    sizes = np.bincount(groups)
    is_shared = (np.bincount(groups, fractions < _LOW_DEPTH_FRACTION) == sizes) & (sizes > 1)
    is_shallow &= ~is_shared[groups] | (fractions == 0)
    return {
        int(sample): f"{100 * fraction:.2g}% of the median depth"
        for sample, fraction in zip(samples[is_shallow], fractions[is_shallow], strict=True)
    }


def _compute_median(values: Floats) -> float:
    """Return the median of the positive values, or NaN. A distance of 0 is a duplicated column."""
    positive = values[values > 1e-9]
    return float(np.median(positive)) if len(positive) else np.nan


@dataclass(frozen=True, eq=False)
class _Search:
    """The samples that are not yet excluded, with each one's distance to its nearest neighbor."""

    logs: SampleLogs
    design: Design
    samples: IntArray
    distances: Floats
    far_distances: Floats

    @classmethod
    def build(cls, logs: SampleLogs, design: Design, samples: IntArray) -> "_Search":
        indices = np.arange(len(logs.values))
        neighbors = logs.find_neighbors(indices, logs.select_references(samples), indices)
        return cls(logs, design, samples, neighbors.distances, neighbors.far_distances)

    def list_candidates(self) -> list[int]:
        """Return the isolated samples, the farthest from all others first."""
        samples, distances = self.samples, self.distances[self.samples]
        max_count = max(_MAX_OUTLIER_FRACTION * len(samples), min(len(samples) // 3, 4))
        while (distances > 1e-9).any():
            is_isolated = distances > max(
                _MIN_DISTANCE_RATIO * _compute_median(distances), _compute_log_limit(distances, 1)
            )
            samples, distances = samples[is_isolated], distances[is_isolated]
            # Many isolated samples are a diffuse group, and are compared with each other.
            if len(samples) <= max_count:
                return [int(i) for i in samples[np.argsort(-self.far_distances[samples])]]
        return []

    def compute_distance_ratio(self, sample: int) -> float:
        """Return the sample's distance to its nearest neighbor, relative to comparable samples."""
        others, indices = self.samples[self.samples != sample], np.arange(len(self.distances))
        typical = [_compute_median(self.distances[others])]
        # The only sample of a subject or a batch has its nearest neighbor in another one.
        for codes in self.design.subject, self.design.batch:
            if count_levels(codes) > 1 and codes[sample] not in codes[others]:
                references = self.logs.select_references(others, _SHARED_SAMPLE_COUNT)
                across = self.logs.find_neighbors(references, references, codes)
                typical.append(_compute_median(across.distances))
        # One group may vary more than the rest, as tumors do beside a cell line.
        if len(replicates := self._find_replicates(sample)) > 1:
            replicates = self.logs.select_references(replicates, _SHARED_SAMPLE_COUNT)
            references = self.logs.select_references(others)
            within = self.logs.find_neighbors(replicates, references, indices)
            typical.append(_REPLICATE_WEIGHT * _compute_median(within.distances))
        # The candidates were measured against a subset, which may lack the sample's own group.
        distance = self.logs.find_neighbors(np.array([sample]), others, indices).distances[0]
        return float(distance / np.max(typical))

    def explain_distance(self, sample: int) -> str | None:
        """Return why an isolated sample may truly differ, or `None` if it is an outlier."""
        design, others = self.design, self.samples[self.samples != sample]
        replicates = self._find_replicates(sample)
        if len(replicates) > 1:
            return None
        if len(replicates) == 1:
            rest, indices = others[others != replicates[0]], np.arange(len(self.distances))
            sample_distance, partner = self.logs.find_neighbors(
                np.append(sample, replicates), rest, indices
            )[1]
            is_farther = sample_distance > _MIN_PAIR_RATIO * partner
            return None if is_farther else "its only replicate is as far from the other groups"
        if design.condition[sample] not in design.condition[others]:
            return "it is the only sample of its condition"
        if design.time.any() and not self._differs_in_most_genes(sample, others):
            return "it is the only sample of its time, and most genes agree"
        typical_distance = _compute_median(self.far_distances[others])
        if self.far_distances[sample] < _MIN_FAR_DISTANCE_RATIO * typical_distance:
            return "the groups of samples are as far from each other"
        if self._compute_shared_fraction(sample, others) > _MAX_SHARED_FRACTION:
            return "it extends a pattern that the other samples share"
        return None

    def _find_replicates(self, sample: int) -> IntArray:
        """Return the other samples of the sample's group; none if the design has one group."""
        groups, others = self.design.group, self.samples[self.samples != sample]
        replicates: IntArray = others[(groups[others] == groups[sample]) & groups.any()]
        return replicates

    def _differs_in_most_genes(self, sample: int, others: IntArray) -> bool:
        """Return whether the sample is also isolated by the median absolute difference."""
        references = self.logs.select_references(others, _SHARED_SAMPLE_COUNT)
        queries, indices = np.append(sample, references), np.arange(len(self.distances))
        nearest = self.logs.find_neighbors(queries, references, indices).indices
        differences = np.abs(self.logs.values[queries] - self.logs.values[nearest])
        medians = compute_row_quantiles(differences, [0.5])[:, 0]
        return bool(medians[0] > _MIN_DISTANCE_RATIO * _compute_median(medians[1:]))

    def _compute_shared_fraction(self, sample: int, others: IntArray) -> float:
        """Return the fraction of the sample's deviation that lies on the others' leading axes."""
        references = self.logs.select_references(others, _SHARED_SAMPLE_COUNT)
        values = np.nan_to_num(self.logs.values[np.append(sample, references)])
        values = select_variable_genes(values - values[1:].mean(axis=0), _SHARED_GENE_COUNT)
        axes, _ = compute_principal_axes(values[1:], _SHARED_AXIS_COUNT)
        return float(((values[0] @ axes) ** 2).sum() / (values[0] ** 2).sum())

"""Decides between distinct clusters, one shared response, a continuum and noise."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Literal

import numpy as np

from genekin import kernel
from genekin.plugin import Axis, BoolArray, Check, Floats, IntArray
from genekin_plugins.algorithms.verdict import checks, levels
from genekin_plugins.algorithms.verdict.mixture import sum_by_group
from genekin_plugins.algorithms.verdict.proposals import (
    Proposal,
    propose_by_silhouette,
    propose_families,
    propose_for_seeds,
)
from genekin_plugins.algorithms.verdict.space import Space, compute_principal_axes, is_standardized
from genekin_plugins.algorithms.verdict.valleys import (
    MAX_DISTINCT_VALLEY,
    MAX_STRETCH,
    measure_stretch,
)

_SEED_COUNT = 3
_MIN_BATCH_AGREEMENT = 0.9
# A shared response must explain this many times more than any pattern within it.
_MIN_DOMINANCE = 10
MIN_ROWS, FEW_ROWS = 4, 20
# The finest useful cut of a continuum, as a multiple of sqrt(rows).
_CUTS_PER_ROOT = 0.6


@dataclass(frozen=True)
class Judgement:
    structure: Literal["distinct", "continuum", "noise"]
    checks: list[Check]
    is_background: BoolArray
    """The rows that fit no component."""
    has_noise: bool
    """Those rows are noise, as standardizing makes of flat genes. Otherwise they are outliers."""
    basis: str = ""
    """What decided k, as the rest of a sentence that starts with "k = 3"."""
    k: int = 0
    levels: dict[int, IntArray] = field(default_factory=dict)
    """Every row's label at each supported k, from coarse to fine."""
    confidence: Floats | None = None
    other_ks: list[int] = field(default_factory=list)
    """The k from each of the other seeds."""
    split_k: int | None = None
    """k + 1, if a mixture that splits one of the clusters fits about as well."""
    uncapped_k: int | None = None
    """The number of distinct clusters, if `max_k` is less."""
    has_overlap: bool = False
    """The valley between some two of the distinct clusters would fail the check."""
    is_complete: bool = False
    """The clusters are distinct, and leave no pattern unexplained."""
    has_model_parts: bool = False
    """The parts of the continuum are those of the mixture model, and not k-means clusters."""

    def supersedes(self, other: "Judgement") -> bool:
        """Return whether this has distinct clusters and `other` none, or more without overlap.

        Of two continua, the one that the mixture model cuts supersedes one that k-means cuts.
        """
        if self.structure == other.structure == "continuum":
            return self.has_model_parts and not other.has_model_parts
        if self.structure != "distinct" or other.structure != "distinct":
            return self.structure == "distinct"
        return (self.uncapped_k or self.k) > (other.uncapped_k or other.k) and not self.has_overlap


def judge(
    space: Space,
    axis: Axis,
    rng: np.random.Generator,
    *,
    max_k: int | None = None,
    max_rows: int | None = None,
    max_fitted_k: int | None = None,
) -> Judgement:
    """Return the first of distinct clusters, one cluster and a continuum that holds, else noise.

    `max_fitted_k` means that the judgment only selects among fits up to that k. The checks then
    stop at the first failure, and the last seed runs only if the others disagree.
    """
    row_count = len(space.points)
    sample = (
        np.arange(row_count) if space.is_repeated is None else np.flatnonzero(~space.is_repeated)
    )
    if max_rows and max_rows < len(sample):
        sample = np.sort(rng.permutation(sample)[:max_rows])
    if len(sample) < row_count:
        judgement = judge(
            space.take_rows(sample), axis, rng, max_k=max_k, max_fitted_k=max_fitted_k
        )
        return _extend_to_rows(judgement, space.points, sample)
    has_noise = space.flat_variance is not None and axis == "genes"
    if not space.dimension:
        if has_noise and is_standardized(space.points):
            return _describe_one_response(Judgement("noise", [], np.zeros(row_count, bool), True))
        return Judgement("noise", [], np.ones(row_count, bool), has_noise)
    seeds = rng.integers(2**62, size=_SEED_COUNT).tolist()
    proposals = propose_for_seeds(space, seeds, max_fitted_k)
    best, pattern = proposals[0], checks.check_pattern(space)
    members, has_noise = space.points[best.is_member], has_noise and best.group_count > 0

    @cache
    def check_any_pattern() -> Check:
        """Return `pattern`, or the costly local check if that could still find one."""
        if pattern.passed or best.group_count < 2 or space.whitened is not None:
            return pattern
        return checks.check_local_pattern(space, best.piece_count, rng)

    # With few rows, the fallback below continues the random stream of the checks.
    stops_early = max_fitted_k is not None and row_count >= FEW_ROWS
    results = _run_checks(
        space.points, best, check_any_pattern, rng, has_noise=has_noise, stops_early=stops_early
    )
    judgement = Judgement("noise", results, ~best.is_member, has_noise)
    if _have_passed(results):
        judgement = _describe_distinct(judgement, space.points, proposals, max_k or row_count)
        return (
            _select_stable_level(judgement, space.points, seeds[0])
            if axis == "samples"
            else judgement
        )
    if families := propose_families(space, best):
        fallback = _run_checks(space.points, families, check_any_pattern, rng, has_noise=has_noise)
        if _have_passed(fallback):
            judgement = replace(judgement, checks=fallback)
            return _describe_distinct(judgement, space.points, [families], max_k or row_count)
    if row_count < FEW_ROWS and (proposal := propose_by_silhouette(space, seeds[0])):
        fallback = _run_checks(space.points, proposal, check_any_pattern, rng, has_noise=False)
        if _have_passed(fallback):
            judgement = Judgement("distinct", fallback, ~proposal.is_member, False)
            judgement = _describe_distinct(judgement, space.points, [proposal], max_k or row_count)
            return replace(judgement, basis="has the best silhouette", confidence=None)
    is_shared = pattern.passed or 2 * len(members) > row_count
    if has_noise and is_shared:
        dominance, is_round = _measure_shared_response(members, space)
        if dominance > 1 and is_round and (space.whitened is None or not pattern.passed):
            return _describe_one_response(judgement)
        if dominance > _MIN_DOMINANCE:
            return replace(_describe_one_response(judgement), structure="continuum")
    pattern_checks = [] if space.is_embedding else [check_any_pattern()]
    judgement = replace(judgement, checks=results + pattern_checks)
    if row_count < MIN_ROWS or not all(check.passed for check in pattern_checks):
        return judgement
    limit = max(min(max_k or row_count, row_count // 3), 2)
    return _describe_continuum(judgement, space, proposals, limit, axis, seeds)


def _run_checks(
    points: Floats,
    proposal: Proposal,
    check_any_pattern: Callable[[], Check],
    rng: np.random.Generator,
    *,
    has_noise: bool,
    stops_early: bool = False,
) -> list[Check]:
    """Return the checks of the proposal's groups; the costly ones only if the others pass."""
    if proposal.group_count < 2:
        return []
    members, labels = points[proposal.is_member], proposal.labels[proposal.is_member]
    results = checks.check_separation(points, proposal, check_any_pattern, has_noise=has_noise)
    if not _have_passed(results):
        return results
    stability = checks.check_stability(members, labels, rng)[0]
    if stops_early and not stability.passed:
        return [stability, *results]
    return [checks.check_tightness(members, labels, rng), stability, *results]


def _have_passed(results: list[Check]) -> bool:
    return bool(results) and all(check.passed for check in results)


def _select_stable_level(judgement: Judgement, points: Floats, seed: int) -> Judgement:
    """Default to a coarser level by modularity, if the seeds disagree on the finest."""
    if set(judgement.other_ks) <= {judgement.k} or judgement.k == 2:
        return judgement
    cut = levels.cut_continuum(points, levels.build_graph(points), judgement.k, seed)[0]
    k = int(cut.max()) + 1
    if k >= min(judgement.k, *judgement.other_ks):
        return judgement
    basis = f"has the best modularity. The checks are for k = {judgement.k}, which is unstable"
    partitions = dict(sorted(({k: cut} | judgement.levels).items()))
    return _select_coarser_level(replace(judgement, levels=partitions), k, basis)


def _select_coarser_level(judgement: Judgement, k: int, basis: str) -> Judgement:
    """Return `judgement` with the default `k`, less the fields that describe the finest level."""
    return replace(
        judgement, k=k, basis=basis, confidence=None, other_ks=[], split_k=None, has_overlap=False
    )


def skip_batch_level(judgement: Judgement, batches: IntArray) -> Judgement:
    """Default to a coarser level, if the chosen one only splits its clusters by batch.

    Subtracting the mean of each batch leaves such splits where the batches mix classes unequally.
    """
    for k, labels in judgement.levels.items():
        if k >= judgement.k:
            break
        crossed = np.unique(labels + k * (batches + 1), return_inverse=True)[1]
        agreement = kernel.compute_pair_scores(crossed, judgement.levels[judgement.k])[
            "adjusted_rand"
        ]
        if batches.max() > 0 and agreement >= _MIN_BATCH_AGREEMENT:
            basis = f"is the default, since k = {judgement.k} only splits these clusters by batch"
            return _select_coarser_level(judgement, k, basis)
    return judgement


def _extend_to_rows(judgement: Judgement, points: Floats, sample: IntArray) -> Judgement:
    """Give each row the results of the nearest row in `sample`, which `judgement` describes."""
    nearest, others = np.empty(len(points), int), np.delete(np.arange(len(points)), sample)
    nearest[sample] = np.arange(len(sample))
    nearest[others] = kernel.find_nearest_centres(points[others], points[sample])
    return replace(
        judgement,
        is_background=judgement.is_background[nearest],
        levels={k: labels[nearest] for k, labels in judgement.levels.items()},
        confidence=None if judgement.confidence is None else judgement.confidence[nearest],
    )


def _measure_shared_response(points: Floats, space: Space) -> tuple[float, bool]:
    """Return the variance of standardized rows that their mean profile explains, over that of the
    strongest pattern about it, and whether they differ by noise alone."""
    mean = points.mean(axis=0)
    if len(points) < 2 or not mean.any():
        return 0, False
    variances = compute_principal_axes(points - mean)[0] / (len(points) - 1)
    shared = mean @ mean - variances.sum() / len(points)
    residuals = points - np.outer(points @ mean, mean) / (mean @ mean)
    stretch = measure_stretch(residuals, max(min(space.dimension, len(mean) - 1), 1), 1)
    return shared / variances.max(initial=1e-20), stretch <= MAX_STRETCH


def _describe_one_response(judgement: Judgement) -> Judgement:
    basis = "because one profile explains far more than any pattern within it"
    labels = np.zeros(len(judgement.is_background), int)
    return replace(judgement, structure="distinct", checks=[], basis=basis, k=1, levels={1: labels})


def _describe_distinct(
    judgement: Judgement, points: Floats, proposals: list[Proposal], max_k: int
) -> Judgement:
    best = proposals[0]
    centres = kernel.compute_cluster_means(points, np.where(best.is_member, best.labels, -1))
    k = min(len(centres), max_k)
    grouping = kernel.cut_tree(
        kernel.Distances.between(centres, "euclidean").build_linkage("ward"), k
    )
    families = [family for family in levels.find_families(centres) if family.max() + 1 < k]
    memberships = sum_by_group(best.memberships, grouping[best.groups])
    return replace(
        judgement,
        structure="distinct",
        basis="is the number of separate peaks in the best mixture model",
        k=k,
        levels={int(family.max()) + 1: family[best.labels] for family in (*families, grouping)},
        confidence=memberships[grouping[best.labels], np.arange(len(points))].clip(max=1),
        other_ks=[min(proposal.group_count, max_k) for proposal in proposals[1:]],
        split_k=k + 1 if best.has_plausible_split and k < max_k else None,
        uncapped_k=len(centres) if k < len(centres) else None,
        has_overlap=k == len(centres) and bool(best.valleys.max() > MAX_DISTINCT_VALLEY),
        is_complete=best.is_complete,
    )


def _describe_continuum(
    judgement: Judgement,
    space: Space,
    proposals: list[Proposal],
    max_k: int,
    axis: Axis,
    seeds: list[int],
) -> Judgement:
    """Cut where BIC does, if that explains every pattern; else at a useful resolution.

    That is the finest level for genes, whose functions are specific, and the coarsest for samples.
    """
    points, best = space.points, proposals[0]
    neighbours = levels.build_graph(points)
    useful_k = min(max(round(_CUTS_PER_ROOT * math.sqrt(len(points))), 2), max_k)
    # With a shared covariance, each component is a part even if only a shallow valley bounds it.
    is_tied = space.is_round_by_construction and len(best.groups) > 1
    partitions_by_seed = [p.components if is_tied else p.labels for p in proposals]
    k, *other_ks = (int(labels.max(initial=-1)) + 1 for labels in partitions_by_seed)
    if (best.is_complete or is_tied) and not best.is_saturated and k <= max_k:
        finest, basis = partitions_by_seed[:1], "is the number of parts in the best mixture model"
        split_k = k + 1 if best.has_plausible_split and k < max_k else None
        judgement = replace(judgement, split_k=split_k, has_model_parts=True)
    elif axis == "samples":
        max_k = min(max_k, 2 * useful_k)
        finest, *others = (levels.cut_continuum(points, neighbours, max_k, seed) for seed in seeds)
        k, *other_ks = (int(cuts[0].max()) + 1 for cuts in (finest, *others))
        basis = "best keeps nearest neighbors together (by modularity)"
    else:
        k, *other_ks = (min(max(len(proposal.groups), 2), useful_k) for proposal in proposals)
        # Scaling down the strongest components keeps them from hiding the weaker patterns.
        coordinates = points if space.whitened is None else space.whitened
        finest = [levels.fit_kmeans(coordinates, [k], seeds[0]).get(k, best.components)]
        basis = "is a resolution that suits the number of rows and their noise"
    has_coarser = k > 3 and axis == "genes"
    cuts = (
        levels.cut_continuum(points, neighbours, k // 2, seeds[0]) if has_coarser else []
    ) + finest
    partitions = {int(cut.max()) + 1: cut for cut in cuts}
    return replace(
        judgement, structure="continuum", basis=basis, k=k, levels=partitions, other_ks=other_ks
    )

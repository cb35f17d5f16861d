"""Proposes groups of rows, from several seeds."""

import math
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from genekin import kernel
from genekin.plugin import BoolArray, Floats, IntArray, run_all
from genekin_plugins.algorithms.density import measure_valleys
from genekin_plugins.algorithms.verdict.elongation import (
    ElongatedModel,
    Shapes,
    fit_elongated_mixture,
)
from genekin_plugins.algorithms.verdict.levels import find_best_silhouette
from genekin_plugins.algorithms.verdict.mixture import (
    Mixture,
    SphericalModel,
    fit_mixture,
    score_pieces,
)
from genekin_plugins.algorithms.verdict.space import Space
from genekin_plugins.algorithms.verdict.splitting import split_components
from genekin_plugins.algorithms.verdict.valleys import (
    MAX_DEEP_VALLEY,
    MAX_DISTINCT_VALLEY,
    MIN_SHALLOW_VALLEY,
    bound_valleys,
    compute_group_valleys,
    compute_typical_valley,
    find_bottleneck,
    is_round_across_axes,
    join_clusters,
    join_components,
    join_filled_valleys,
    measure_elongated_valleys,
    merge_tail_clusters,
    summarize_valleys,
)

_MAX_FIRST_PIECES = 64
_MIN_SILHOUETTE_GAIN = 1.1
# Rows that correlate less with their component's profile are noise, as in WGCNA's modules.
_MIN_CORRELATION = 0.3
# A smaller difference in BIC / 2 does not decide between two models.
_DECISIVE_LOG_BAYES_FACTOR = 5
# The fraction of the round components' members that an elongated refit must have.
_MIN_RETAINED_FRACTION = 0.9
# The fraction of the variance that may remain within families of groups.
_MAX_FAMILY_VARIANCE_FRACTION = 0.2


@dataclass(frozen=True)
class Proposal:
    """A mixture's components, and the groups of them that valleys separate."""

    piece_count: int
    bic: float
    background: Floats
    """Each row's probability of being noise or an outlier."""
    components: IntArray
    """Each row's likeliest component, also for a row of the background."""
    groups: IntArray
    """Each component's group."""
    memberships: Floats
    """Components x rows, given that a row is not background."""
    valleys: Floats = field(default_factory=lambda: np.zeros((0, 0)))
    """Groups x groups: the upper bound on the valley between the members of each pair."""
    bottleneck: float = 0
    """`find_bottleneck` of the groups, by the bounded valleys between their round components."""
    rejects_elongation: bool = False
    """Elongated components were fitted, and rejected."""
    is_complete: bool = False
    """The groups leave no pattern unexplained."""
    mixture: Mixture | None = None
    """The fit with round components."""
    elongated_mixture: Mixture | None = None
    """The refit with elongated components, if it was accepted."""
    has_plausible_split: bool = False
    """A mixture with one more component fits about as well, or better."""

    @property
    def is_member(self) -> BoolArray:
        return self.background <= 0.5

    @property
    def labels(self) -> IntArray:
        return self.groups[self.components]

    @property
    def group_count(self) -> int:
        return int(self.groups.max(initial=-1)) + 1

    @property
    def valley(self) -> float:
        """The typical valley between the groups, or a higher `bottleneck`."""
        typical_valley = compute_typical_valley(self.valleys, self.labels[self.is_member])
        return max(typical_valley, self.bottleneck)

    @property
    def is_saturated(self) -> bool:
        """BIC retained most pieces, so it might have taken more."""
        return 2 * len(self.groups) > self.piece_count


def _assign_rows(space: Space, mixture: Mixture, piece_count: int) -> tuple[Proposal, IntArray]:
    """Return a proposal with a group for each component that has members, and their indices."""
    is_background = np.arange(len(mixture.memberships)) == mixture.component_count
    if space.flat_variance is not None:
        lengths = np.linalg.norm(mixture.memberships @ space.points, axis=1)
        is_background |= lengths < _MIN_CORRELATION * mixture.memberships.sum(axis=1)
    background, indices = (
        mixture.memberships[is_background].sum(axis=0),
        np.flatnonzero(~is_background),
    )
    if not (is_member := background <= 0.5).any():
        empty = np.zeros(0, int)
        return Proposal(piece_count, mixture.bic, background, empty, empty, np.zeros(0)), empty
    indices = indices[np.unique(mixture.log_densities[indices].argmax(axis=0)[is_member])]
    logs = mixture.log_densities[indices]
    memberships = np.exp(logs - logs.max(axis=0))
    memberships /= memberships.sum(axis=0)
    components, groups = logs.argmax(axis=0), np.arange(len(indices))
    return Proposal(piece_count, mixture.bic, background, components, groups, memberships), indices


def _set_groups(
    space: Space,
    proposal: Proposal,
    groups: IntArray,
    component_valleys: Floats | None,
    *,
    is_adequate: bool,
) -> Proposal:
    """Return `proposal` with `groups`. `is_adequate` means that the components' shapes fit.

    Without `component_valleys`, the valleys are measured between the centers of the groups.
    """
    points, labels = space.points[proposal.is_member], proposal.components[proposal.is_member]
    groups = merge_tail_clusters(points, groups[labels])[groups]
    if component_valleys is None:
        valleys = measure_valleys(points, groups[labels])
    else:
        valleys = compute_group_valleys(component_valleys, groups)
    # k centers span at most k - 1 of the significant components.
    spans_space = groups.max() >= (1 if space.whitened is None else space.dimension)
    return replace(
        proposal,
        groups=groups,
        valleys=bound_valleys(valleys, groups[labels]),
        is_complete=bool(is_adequate and spans_space),
    )


def _measure_bottleneck(proposal: Proposal, spherical: Proposal, valleys: Floats) -> float:
    """Return `find_bottleneck` of the groups, by the `valleys` between their round components."""
    counts = np.zeros((spherical.group_count, proposal.group_count))
    np.add.at(counts, (spherical.components, proposal.labels), spherical.is_member)
    groups = np.unique(counts.argmax(axis=1), return_inverse=True)[1]
    bounds = bound_valleys(valleys, spherical.components[spherical.is_member])
    return find_bottleneck(compute_group_valleys(bounds, groups))


def _propose_elongated(
    space: Space, start: Mixture, spherical: Proposal, valleys: Floats, *, is_round: bool
) -> Proposal | None:
    """Return the refit of `start` with elongated components, if they are whole clusters.

    `spherical` and `valleys` describe the round components, and `is_round` means that those fit.
    """
    if space.dimension < 2 or (fitted := fit_elongated_mixture(space, start)) is None:
        return None
    proposal, indices = _assign_rows(space, fitted[0], spherical.piece_count)
    # A refit that moves the rows between its components to the background invents their valleys.
    if proposal.is_member.sum() < _MIN_RETAINED_FRACTION * spherical.is_member.sum():
        return None
    shapes = Shapes(*(values[indices] for values in fitted[1]))
    has_axis, gain = shapes.ratios > 1, proposal.bic - spherical.bic
    is_worse = gain < -_DECISIVE_LOG_BAYES_FACTOR
    # Round clusters that overlap by chance give axes to only some components.
    if len(indices) < 2 or not has_axis.any() or (is_round and is_worse and not has_axis.all()):
        return None
    points, labels = space.points[proposal.is_member], proposal.components[proposal.is_member]
    if not is_round_across_axes(points, labels, shapes, space.dimension):
        return None
    # Clusters that cross have no valley, so the model alone must support them.
    may_cross = has_axis.all() and not is_worse
    elongated_valleys = measure_elongated_valleys(points, labels, shapes)
    groups = proposal.groups if may_cross else join_filled_valleys(elongated_valleys)
    proposal = _set_groups(space, proposal, groups, elongated_valleys, is_adequate=True)
    proposal = replace(
        proposal,
        # Seeds are ranked by `bic`, and merging by ICL may have lowered it.
        bic=max(proposal.bic, spherical.bic),
        mixture=spherical.mixture,
        elongated_mixture=fitted[0],
        has_plausible_split=(
            spherical.group_count == proposal.group_count + 1 and gain < _DECISIVE_LOG_BAYES_FACTOR
        ),
        bottleneck=_measure_bottleneck(proposal, spherical, valleys),
    )
    return proposal if may_cross or proposal.valley <= MAX_DISTINCT_VALLEY else None


def propose_groups(
    space: Space, piece_count: int, seed: int, *, may_elongate: bool = True
) -> Proposal:
    """Fit the mixture from `piece_count` pieces, and join its components."""
    mixture = fit_mixture(space, piece_count, seed)
    return _group_components(space, mixture, piece_count, mixture if may_elongate else None)


def _search_splits(space: Space, proposal: Proposal) -> Proposal:
    """Return `proposal` after splitting its components, unless they are only tiles of groups."""
    mixture, elongated = proposal.mixture, proposal.elongated_mixture
    has_whole_components = 0 < proposal.group_count == len(proposal.groups)
    if not mixture or proposal.is_saturated or not has_whole_components:
        return proposal
    model = (ElongatedModel if elongated else SphericalModel)(space, mixture.dtype)
    start = elongated or mixture
    # Splitting also improves the fit to one skewed or curved cluster, which is usually elongated.
    margin = _DECISIVE_LOG_BAYES_FACTOR
    min_gain, min_plausible_gain = (margin, margin) if elongated else (0, -margin)
    split, rejected_gain = split_components(model, start, min_gain)
    if split is not start:
        round_mixture = mixture if elongated else split
        regrouped = _group_components(space, round_mixture, proposal.piece_count, split)
        if elongated and not regrouped.elongated_mixture:
            return replace(proposal, has_plausible_split=True)
        proposal = regrouped
    is_plausible = proposal.has_plausible_split or rejected_gain > min_plausible_gain
    return replace(proposal, has_plausible_split=bool(is_plausible))


def _group_components(
    space: Space, mixture: Mixture, piece_count: int, elongation_start: Mixture | None
) -> Proposal:
    """Return the groups of `mixture`, or those of an elongated refit from `elongation_start`."""
    spherical = replace(_assign_rows(space, mixture, piece_count)[0], mixture=mixture)
    if not spherical.group_count:
        return spherical
    points, labels = space.points[spherical.is_member], spherical.components[spherical.is_member]
    valleys = measure_valleys(points, labels)
    groups, is_round = join_components(
        points, labels, space.dimension, valleys, may_be_round=not space.is_round_by_construction
    )
    start = elongation_start if valleys.max() > MIN_SHALLOW_VALLEY else None
    if start and (
        elongated := _propose_elongated(space, start, spherical, valleys, is_round=is_round)
    ):
        return elongated
    is_joined = groups.max() + 1 < len(groups)
    proposal = _set_groups(
        space, spherical, groups, None if is_joined else valleys, is_adequate=is_round
    )
    bottleneck = _measure_bottleneck(proposal, spherical, valleys)
    return replace(
        proposal,
        bottleneck=bottleneck,
        rejects_elongation=start is not None,
        has_plausible_split=spherical.group_count == proposal.group_count + 1,
    )


def propose_for_seeds(space: Space, seeds: list[int], max_fitted_k: int | None) -> list[Proposal]:
    """Return a proposal for each seed, the best first.

    The pieces are doubled while BIC retains most of them and they are clusters rather than tiles
    of a continuum: their valleys are very deep, or twice as many have a clearly better silhouette.

    With `max_fitted_k`, only the first two seeds run if they have the same number of groups, or if
    both have more than that.
    """
    points, max_pieces = space.points, max(len(space.points) // 2, 1)
    piece_count = min(2 * math.isqrt(len(points)), _MAX_FIRST_PIECES, max_pieces)

    def propose_for_each(seeds: list[int], *, may_elongate: bool = True) -> list[Proposal]:
        propose = partial(propose_groups, space, piece_count, may_elongate=may_elongate)
        return run_all(propose, seeds, "seeds")

    while True:
        proposals = propose_for_each(seeds[: 2 if max_fitted_k else 1])
        first = proposals[0]
        if piece_count == max_pieces or not first.is_saturated:
            break
        doubled = min(2 * piece_count, max_pieces)
        valley = summarize_valleys(points[first.is_member], first.components[first.is_member])
        if valley > MAX_DEEP_VALLEY:
            coarse, fine = (score_pieces(points, k, seeds[0]) for k in (piece_count, doubled))
            if fine < _MIN_SILHOUETTE_GAIN * coarse:
                break
        piece_count = doubled
    if not max_fitted_k or len({min(p.group_count, max_fitted_k + 1) for p in proposals}) > 1:
        proposals += propose_for_each(
            seeds[len(proposals) :], may_elongate=not first.rejects_elongation
        )
    best, *others = sorted(proposals, key=lambda proposal: -proposal.bic)
    return [_search_splits(space, best), *others]


def propose_families(space: Space, proposal: Proposal) -> Proposal | None:
    """Return the families of groups that only deep valleys separate, if they dominate the variance.

    The groups of such a family are pieces of one cluster with an irregular shape.
    """
    # Dropping or rescaling dimensions shrinks the variance within any groups.
    is_transformed = space.whitened is not None or space.is_round_by_construction
    if proposal.group_count < 3 or is_transformed:
        return None
    points, labels = space.points[proposal.is_member], proposal.labels[proposal.is_member]
    valleys = measure_valleys(points, labels)
    families = join_clusters(points, labels, valleys, MAX_DEEP_VALLEY, bounded=True)
    residuals = points - kernel.compute_cluster_means(points, families[labels])[families[labels]]
    if (residuals**2).mean() > _MAX_FAMILY_VARIANCE_FRACTION * points.var(axis=0).mean():
        return None
    proposal = replace(proposal, bottleneck=0, has_plausible_split=False)
    return _set_groups(space, proposal, families[proposal.groups], None, is_adequate=False)


def propose_by_silhouette(space: Space, seed: int) -> Proposal | None:
    """Return the best k-means cut, for rows too few for BIC to support a component."""
    labels = find_best_silhouette(space.points, seed)
    if labels is None:
        return None
    groups, background = np.arange(labels.max() + 1), np.zeros(len(labels))
    memberships = (groups[:, None] == labels).astype(float)
    valleys = bound_valleys(measure_valleys(space.points, labels), labels)
    return Proposal(len(labels), -math.inf, background, labels, groups, memberships, valleys)

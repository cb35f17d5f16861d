"""Decides whether joined communities are distinct clusters, a continuum or noise."""

from typing import Literal

import numpy as np

from genekin import kernel
from genekin.plugin import Check, Floats, Verdict, run_all
from genekin_plugins.algorithms.communities.partitions import (
    MAX_VALLEY,
    CommunityHierarchy,
    find_communities,
)
from genekin_plugins.algorithms.verdict.checks import compute_best_jaccards
from genekin_plugins.algorithms.verdict.valleys import (
    MAX_DISTINCT_VALLEY,
    VALLEY_MEANING,
    summarize_valleys,
)

_MIN_STABILITY, _MIN_CLEAR_STABILITY = 0.5, 0.75
# Among 50 components of simulated cells of one type, the ratio is from 1.1 to 1.6.
_MIN_PATTERN = 2
_MAX_HALF_ROWS = 25_000
_DEPTH_POLYNOMIAL_DEGREE = 3


def measure_stability(
    communities: CommunityHierarchy,
    log_depths: Floats,
    neighbor_count: int,
    rng: np.random.Generator,
) -> tuple[float, Floats]:
    """Cluster two halves of the rows anew, and compare each with `communities.default_cut`.

    Returns the mean adjusted Rand index, and each cluster's mean best Jaccard index.
    """
    points, labels = communities.points, communities.default_cut[communities.labels]
    # Rare groups are not scored: they have passed the gap test, and half of one can be too small to
    # detect.
    is_scored = ~communities.is_rare[communities.labels]
    # Halved within each cluster, or a small one would often be absent from a half.
    order = np.lexsort((rng.random(len(labels)), labels))
    stride, seed = max(2, len(labels) // _MAX_HALF_ROWS), int(rng.integers(2**62))

    def compare_half(start: int) -> tuple[float, Floats]:
        rows = order[start::stride]
        half = points[rows] - points[rows].mean(axis=0)
        refit = find_communities(half, log_depths[rows], neighbor_count, seed + start)
        refit_labels = refit.default_cut[refit.labels]
        mask = is_scored[rows]
        return (
            kernel.compute_pair_scores(labels[rows][mask], refit_labels[mask])["adjusted_rand"],
            compute_best_jaccards(labels[rows], refit_labels, int(labels.max()) + 1),
        )

    agreements, jaccards = zip(*run_all(compare_half, [0, 1], "halves"), strict=True)
    return float(np.mean(agreements)), np.mean(jaccards, axis=0)


def _check_pattern(points: Floats, log_depths: Floats) -> Check:
    basis = np.vander(log_depths - log_depths.mean(), _DEPTH_POLYNOMIAL_DEGREE + 1)
    residuals = points - basis @ (np.linalg.pinv(basis) @ points)
    variances = kernel.gram_eigendecomposition(residuals, of_rows=False)[0]
    meaning = "The variance of the leading component that depth does not explain, over the median"
    ratio = float(variances[-1] / max(float(np.median(variances)), 1e-9 * variances[-1], 1e-300))
    return Check("pattern", meaning, ratio, _MIN_PATTERN, "at least")


def build_verdict(
    communities: CommunityHierarchy, log_depths: Floats, levels: list[int], agreement: float
) -> Verdict:
    """Return the verdict on `communities.default_cut`, whose stability is `agreement`."""
    k = int(communities.default_cut.max()) + 1
    if k == 1:
        return _describe_one_group(communities.points, log_depths)
    points = communities.points[communities.sample]
    labels = communities.default_cut[communities.labels[communities.sample]]
    # Leiden also partitions noise, and with few rows that partition can survive the joins. Without
    # depths, a flat spectrum does not imply noise, so the cut is rejected only if it is also
    # unstable, or borderline with valleys that are within the sampling error.
    is_unsupported = (
        agreement < _MIN_STABILITY
        or (not communities.clusters.max() and np.ptp(log_depths) > 0)
        or (
            agreement < _MIN_CLEAR_STABILITY
            and communities.clusters.max() > 0
            and summarize_valleys(points, labels, bounded=True) > MAX_DISTINCT_VALLEY
        )
    )
    if is_unsupported and not _check_pattern(communities.points, log_depths).passed:
        return _describe_one_group(communities.points, log_depths)
    valley = summarize_valleys(points, labels)
    meaning = "The agreement with the clusters of each half of the data"
    checks = [
        Check("stability", meaning, agreement, _MIN_STABILITY, "at least"),
        Check("valley", VALLEY_MEANING, valley, MAX_VALLEY, "at most"),
    ]
    structure: Literal["distinct", "continuum"] = "continuum"
    summary, remarks = f"No distinct clusters. A useful cut has {k} parts.", []
    advice = "So do not report the parts as distinct."
    if not communities.clusters.max():
        remarks.append(f"The groups run into each other. {advice}")
    elif not checks[0].passed:
        remarks.append(f"Halves of the data give other groups. {advice}")
    else:
        structure, summary = "distinct", f"{k} distinct clusters."
    is_borderline = structure == "distinct" and agreement < _MIN_CLEAR_STABILITY
    if is_borderline:
        remarks.append("It is borderline: halves of the data split or join some of the clusters.")
    if (community_count := communities.labels.max() + 1) > k:
        remarks.append(
            f"The graph has {community_count} communities. Those that differ little, or only in "
            "depth, were joined."
        )
    runners_up = sorted(set(levels) - {k}, key=lambda level: abs(level - k))
    sure: Literal["clear", "borderline"] = "borderline" if is_borderline else "clear"
    return Verdict(structure, k, summary, sure, runners_up, checks, remarks, levels)


def _describe_one_group(points: Floats, log_depths: Floats) -> Verdict:
    remarks = ["The graph's communities differ little, or only in depth."]
    # Precomputed components have constant `log_depths` and no known noise level, so the pattern
    # check is skipped.
    checks = [_check_pattern(points, log_depths)] if np.ptp(log_depths) else []
    if checks and not checks[0].passed:
        return Verdict("noise", 0, "No pattern beyond noise.", checks=checks, remarks=remarks)
    summary = "No distinct clusters: one population, with gradual differences."
    return Verdict("continuum", 1, summary, checks=checks, remarks=remarks, levels=[1])

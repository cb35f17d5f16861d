"""Decides whether the best cut has distinct clusters, is one of a continuum, or is one of noise."""

from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np

from genekin.plugin import Check, IntArray, Verdict
from genekin_plugins.algorithms.consensus.settings import SIGNIFICANCE_LEVEL
from genekin_plugins.algorithms.consensus.subgroups import MIN_GROUP_SIZE

MAX_DISTINCT_PAC = 0.1
_PAC_MEANING = "The proportion of pairs that are co-clustered in some resamples and not in others."


def _check_p_value(name: str, distribution: str, p_value: float) -> Check:
    meaning = (
        f"The probability that {distribution} data with the same covariance cluster as tightly."
    )
    return Check(name, meaning, p_value, SIGNIFICANCE_LEVEL, "at most")


def decide_verdict(
    p_value: float,
    pac: float,
    group_count: int,
    labels: IntArray,
    ranked_ks: Sequence[int],
    compute_p_value: Callable[[Literal["uniform", "heavy_tailed"]], float | None],
) -> Verdict:
    """Return the verdict, from the p-value against a Gaussian and the best cut `labels`.

    `group_count` is the number of its clusters after those without a valley are merged.
    `ranked_ks` run from best to worst. `compute_p_value` tests against other references, and gives
    `None` if they do not apply. Uniform ones are needed only for stable groups, since the cuts of
    an even gradient are stable too. Heavy-tailed ones are needed if outliers can explain the cut.
    """
    checks = [_check_p_value("p", "Gaussian", p_value)]
    if not checks[-1].passed:
        return _describe_noise(
            checks, "One Gaussian with the same covariance gives groups as tight."
        )
    checks.append(Check("pac", _PAC_MEANING, pac, MAX_DISTINCT_PAC, "at most"))
    if checks[-1].passed and group_count < ranked_ks[0]:
        meaning = "The number of groups that valleys in the density separate."
        checks.append(Check("groups", meaning, group_count, ranked_ks[0], "at least"))
    if checks[-1].passed:
        checks.append(_check_p_value("p_uniform", "uniform", compute_p_value("uniform") or 1))
    last = checks[-1]
    may_be_outliers = not last.passed or np.bincount(labels).min() < MIN_GROUP_SIZE
    if may_be_outliers and (p_tails := compute_p_value("heavy_tailed")) is not None:
        checks.append(_check_p_value("p_tails", "equally heavy-tailed", p_tails))
        if not checks[-1].passed:
            return _describe_noise(
                checks, "One group with equally heavy tails gives groups as tight."
            )
    k, runners_up = ranked_ks[0], list(ranked_ks[1:3])
    if last.passed:
        sure: Literal["clear", "borderline"] = (
            "borderline" if pac > MAX_DISTINCT_PAC / 2 else "clear"
        )
        return Verdict("distinct", k, f"{k} distinct clusters.", sure, runners_up, checks)
    summary = f"More structure than one Gaussian, but no distinct groups: the best cut is into {k}."
    return Verdict("continuum", k, summary, _rate_failure(last), runners_up, checks)


def _rate_failure(check: Check) -> Literal["clear", "borderline"]:
    return "borderline" if check.limit < check.value <= 2 * check.limit else "clear"


def _describe_noise(checks: list[Check], remark: str) -> Verdict:
    sure = _rate_failure(checks[-1])
    return Verdict("noise", 0, "No clusters.", sure, checks=checks, remarks=[remark])

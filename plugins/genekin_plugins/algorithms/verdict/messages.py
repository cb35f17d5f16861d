"""Turns a judgment into the verdict's text."""

from genekin.plugin import Check, Verdict, format_list
from genekin_plugins.algorithms.verdict.decision import FEW_ROWS, Judgement

WHITENING_REMARK = (
    "The clusters share strong continuous variation, which was scaled down to separate them."
)
_FAILURES = {
    "z": "the groups are no tighter than in similar data without clusters",
    "stability": "two halves of the data give different groups",
    "valley": "the groups run into each other",
    "edge": "the groups fade into the background",
}


def build_noise_verdict(reason: str, summary: str = "No pattern beyond noise.") -> Verdict:
    return Verdict("noise", 0, summary, remarks=[reason])


def build_verdict(judgement: Judgement, row_count: int, *, is_embedding: bool) -> Verdict:
    structure, k, checks = judgement.structure, judgement.k, judgement.checks
    failed = [check for check in checks if not check.passed]
    other_ks = sorted(set(judgement.other_ks) - {k})
    # A check that failed clearly decides the answer, however near the others are.
    deciding = [check for check in checks if check.name == "pattern"] if not k else failed or checks
    near = [check.name for check in deciding if _is_near(check)]
    near = near if len(near) == len(deciding) or not failed else []

    remarks = []
    if structure == "noise":
        summary = "No pattern beyond noise."
        remarks.append("No groups are distinct, and randomized data show as much pattern.")
    elif k == 1:
        variation = ", with gradual differences" * (structure == "continuum")
        summary = f"One cluster: the genes share a single response{variation}."
    elif structure == "continuum":
        start = "No distinct clusters" if is_embedding else "Shared patterns, but no clear groups"
        summary = f"{start}. A useful cut has {k} parts."
        reason = "; ".join(_FAILURES[check.name] for check in failed) or _FAILURES["valley"]
        remarks.append(f"{reason.capitalize()}. So do not report the parts as distinct.")
    else:
        summary = f"{k} distinct clusters."
    if judgement.uncapped_k:
        summary = f"{judgement.uncapped_k} distinct clusters, joined into {k} because of max_k."
    doubts = []
    if near:
        doubts.append(f"the score of {' and '.join(near)} is near its limit")
    if other_ks:
        doubts.append(f"other seeds give k = {format_list(other_ks)}")
    if judgement.split_k:
        doubts.append(f"splitting one cluster (k = {judgement.split_k}) fits about as well")
    if judgement.has_overlap:
        doubts.append("two of the clusters overlap")
    if doubts:
        remarks.append(f"It is borderline: {'; '.join(doubts)}.")
    if k and not judgement.uncapped_k:
        remarks.append(f"k = {k} {judgement.basis}.")
    if row_count < FEW_ROWS:
        remarks.append(f"With only {row_count} to cluster, the evidence is thin either way.")
    levels = list(judgement.levels)
    candidate_ks = {*other_ks, *levels, judgement.split_k or k}
    runners_up = sorted(candidate_ks - {0, 1, k}, key=lambda other: abs(other - k))
    sure = "borderline" if doubts else "clear"
    return Verdict(structure, k, summary, sure, runners_up, checks, remarks, levels)  # type: ignore[arg-type]


def _is_near(check: Check) -> bool:
    tolerance = {"z": 0.5, "edge": 0.03}.get(check.name, 0.05)
    return abs(check.value - check.limit) <= tolerance

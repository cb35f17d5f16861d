"""Find the genes that differ between two conditions, and rank their effects."""

import math
from typing import Literal

import numpy as np
import pandas as pd
from pydantic import Field

from genekin.plugin import (
    Algorithm,
    BoolArray,
    ExclusionMasks,
    Fit,
    Floats,
    InputError,
    IntArray,
    Matrix,
    Need,
    Tables,
    Verdict,
    build_design,
    format_count,
    format_list,
    infer_value_scale,
    match_ids,
    require_separable_batches,
    run_all,
)
from genekin_plugins.algorithms.differential import sampler
from genekin_plugins.algorithms.differential.contrast import (
    Contrast,
    Evidence,
    compute_evidence,
    find_constant_genes,
    select_contrast,
)
from genekin_plugins.algorithms.differential.figures import draw_ranks, draw_volcano
from genekin_plugins.algorithms.mcmc import ChainSettings, Traces, draw_trace, scale_to_unit_rms

_MAX_DRAWS, _MAX_STORED_EFFECTS = 4000, 30_000_000
_MIN_RELATIVE_CUTOFF = 0.1


class Differential(ChainSettings):
    control: str | None = None
    """The reference condition. By default the `control` of `data`, the condition that is named like
    a control, or else the first."""
    treated: str | None = None
    """The condition to compare with the control, if there are more than two."""
    cutoff: float | None = Field(None, ge=0)
    """The minimum effect size, in the data's units. By default twice the typical standard error,
    which suits logs of any base."""
    max_fdr: float | None = Field(None, gt=0, le=1)
    """Call a gene up or down if its q is at most this, instead of by `cutoff` and `probability`."""
    probability: float = Field(0.95, gt=0.5, lt=1)
    """A gene is called up or down if its posterior probability of exceeding the cutoff in that
    direction is at least this."""
    top: int = Field(10, ge=1)
    """The number of top ranks that `p_top` covers."""
    rank_by: Literal["size", "up", "down"] = "size"
    """Rank 1 is the effect farthest from 0, the highest or the lowest."""
    interval: float = Field(0.9, gt=0, lt=1)
    """The probability mass of the credible intervals of effects and ranks."""
    genes: tuple[str, ...] = ()
    """Gene ids for which to report joint probabilities, such as that all are in the top ranks."""
    effects: Literal["heavy_tailed", "normal"] = "heavy_tailed"
    """The prior of the effects. `normal` shrinks a few large effects among many nulls as if they
    were noise."""
    sweeps: int = Field(400, ge=8)
    """The number of sweeps per chain. A sweep updates every gene once."""


def find_unusable_rows(data: Matrix, settings: Differential) -> ExclusionMasks:
    contrast = select_contrast(data, settings.control, settings.treated)
    return {
        "no value in one condition": np.isnan(contrast.compute_mean_differences()),
        "constant": find_constant_genes(contrast.data),
    }


def check_input(data: Matrix, settings: Differential) -> None:
    control, treated, compared = select_contrast(data, settings.control, settings.treated)
    counts = np.where(np.isnan(compared.observed), 0, compared.cells.get("counts", 1))
    is_merged = "spread" in compared.cells
    if counts.sum(axis=1).max() < 3 or not (
        is_merged or build_design(compared.columns).has_replicates
    ):
        raise InputError(
            f"differential needs replicates, and {control} and {treated} have one sample or one "
            "subject each"
        )
    if not is_merged:
        require_separable_batches(compared.columns)
    if len(data.values) < 2:
        raise InputError("differential pools information across genes, and needs at least two")
    if infer_value_scale(data.values) == "counts" and np.nanmax(data.values) > 100:
        raise InputError(
            "differential requires logs, but the values are counts. Add the step `counts`."
        )
    _find_listed_genes(data, settings)


def _find_listed_genes(data: Matrix, settings: Differential) -> BoolArray:
    matches = match_ids(settings.genes, data.rows.ids)
    if unknown_ids := [gene for gene in settings.genes if gene not in matches]:
        raise InputError(
            f"genes: {format_list(unknown_ids)} is not among the genes that are compared"
        )
    return np.asarray(pd.Index(data.rows.ids).isin(list(matches.values())))


def fit(data: Matrix, settings: Differential, k: None, rng: np.random.Generator) -> Fit:
    contrast = select_contrast(data, settings.control, settings.treated)
    evidence, tests = compute_evidence(contrast)
    if not evidence.residual_dfs.any():
        raise InputError(
            "the batches and subjects leave no degree of freedom to estimate the noise from. Add "
            "replicates, or set `batch: none`."
        )
    if settings.cutoff is None:
        settings = settings.model_copy(update={"cutoff": _compute_default_cutoff(evidence)})
    columns, joint_scores, traces = _sample_posterior(data, contrast, evidence, settings, rng)
    memberships = np.column_stack([columns["p_up"], columns["p_down"]])
    if settings.max_fdr is None:
        is_called, is_down = memberships.max(axis=1) >= settings.probability, memberships.argmax(1)
        rule = (
            f"by more than {settings.cutoff:.3g}, with a probability of at least "
            f"{settings.probability:g}"
        )
    else:
        is_called, is_down = tests.q <= settings.max_fdr, tests.log2_fold_change < 0
        rule = f"at a false discovery rate of {100 * settings.max_fdr:g}%"
    labels = np.where(is_called, is_down, -1)
    table = {
        "row": np.arange(len(labels)),
        "cluster": labels,
        "difference": contrast.compute_mean_differences(),
        **columns,
        **tests.columns,
    }
    control, treated, _ = contrast
    notes = [f"cluster 1 is up in {treated} against {control}, and cluster 2 is down"]
    if infer_value_scale(data.values).startswith("linear"):
        notes.append("the values seem not to be logs, which the model expects. Add the step `log2`")
    result = Fit(
        labels,
        k=2,
        ordered=True,
        relative=True,
        memberships=memberships,
        scores=joint_scores,
        details={"control": control, "treated": treated, "cutoff": settings.cutoff},
        tables={"genes": pd.DataFrame(table)},
        notes=notes,
        verdict=_build_verdict(np.bincount(labels + 1, minlength=3)[1:], contrast, rule),
    )
    return traces.add_diagnostics(result)


def _compute_default_cutoff(evidence: Evidence) -> float:
    pooled_variance = evidence.residual_sums.sum() / evidence.residual_dfs.sum()
    standard_error = math.sqrt(pooled_variance * np.median(evidence.variance_factors))
    # Identical replicates have zero standard error, so the mean effect size gives a lower bound.
    return max(2 * standard_error, _MIN_RELATIVE_CUTOFF * float(np.abs(evidence.effects).mean()))


def _sample_posterior(
    data: Matrix,
    contrast: Contrast,
    evidence: Evidence,
    settings: Differential,
    rng: np.random.Generator,
) -> tuple[dict[str, np.ndarray], dict[str, float], Traces]:
    """Return the posterior's summaries by gene, those of the listed genes, and its traces."""
    effects, residual_sums, residual_dfs, variance_factors = evidence
    centre = float(effects.mean())
    errors = np.sqrt(residual_sums / (residual_dfs + 2))
    scale = scale_to_unit_rms(effects - centre if np.ptp(effects) else errors)[1]
    # Swapping control and treated must not change the draws.
    sign = 1 if contrast.control < contrast.treated else -1
    scaled = sign * (effects - centre) / scale, (np.sqrt(residual_sums) / scale) ** 2
    order = np.lexsort(np.round(scaled, 9))
    max_draw_count = max(1, min(_MAX_DRAWS, _MAX_STORED_EFFECTS // len(order)) // settings.chains)
    thinning = math.ceil(settings.retained_sweeps / max_draw_count)
    is_retained = [
        remaining < settings.retained_sweeps and remaining % thinning == 0
        for remaining in range(settings.sweeps)
    ][::-1]
    multipliers = sampler.VARIANCE_MULTIPLIERS[: 1 if settings.effects == "normal" else None]
    statistics = [values[order] for values in (*scaled, residual_dfs, variance_factors)]

    def run_chain(chain_rng: np.random.Generator) -> sampler.Chain:
        differences, squares, dfs, factors = statistics
        return sampler.sample_chain(
            differences, squares, dfs, factors, multipliers, is_retained, chain_rng
        )

    chains = run_all(run_chain, rng.spawn(settings.chains), "chains")
    traces = {
        name: np.array([chain.traces[name] for chain in chains]) * scale
        for name in chains[0].traces
    }
    draws = np.vstack([chain.effects for chain in chains])
    del chains
    draws *= sign
    draws += np.float32(centre / scale)
    columns, joint_scores = _summarise_draws(
        draws, scale, settings, _find_listed_genes(data, settings)[order]
    )
    columns = {name: values[np.argsort(order)] for name, values in columns.items()}
    return columns, joint_scores, Traces(traces, settings.retained_sweeps)


def _build_verdict(sizes: IntArray, contrast: Contrast, rule: str) -> Verdict:
    control, treated, _ = contrast
    if not sizes.any():
        return Verdict("noise", 0, f"No gene differs between {treated} and {control} {rule}.")
    counts = (
        f"{format_count(sizes[0], 'gene')} up and {sizes[1]:,} down in {treated} against {control}"
    )
    return Verdict("distinct", 2, f"Two conditions: {counts}.", remarks=[f"Each differs {rule}."])


def _describe_clusters(tables: Tables) -> dict[str, dict[int, str]]:
    treated = tables.fit.details["treated"]
    return {"Direction": {1: f"up in {treated}", 2: f"down in {treated}"}}


def _summarise_draws(
    draws: Floats, scale: float, settings: Differential, is_listed: BoolArray
) -> tuple[dict[str, np.ndarray], dict[str, float]]:
    """Return summaries by gene, and joint ones for the listed genes. Ranks are per draw."""
    ranks, rank_values = np.empty(draws.shape, np.int32), np.arange(1, draws.shape[1] + 1)
    for effects, ranks_in_draw in zip(draws, ranks, strict=True):
        keys = {"size": -np.abs(effects), "up": -effects, "down": effects}[settings.rank_by]
        ranks_in_draw[np.argsort(keys)] = rank_values
    cutoff = min((settings.cutoff or 0) / scale, 1e38)
    up, down = (draws > cutoff).mean(axis=0), (draws < -cutoff).mean(axis=0)
    tail_index = max(round((1 - settings.interval) / 2 * (len(draws) + 1)) - 1, 0)

    def compute_quantiles(values: np.ndarray) -> np.ndarray:
        ordered = np.ascontiguousarray(values.T)
        ordered.sort()
        return ordered[:, [tail_index, len(values) // 2, -1 - tail_index]].T.copy()

    low, _, high = compute_quantiles(draws).astype(float) * scale
    rank_low, median_rank, rank_high = compute_quantiles(ranks)
    columns = {
        "effect": draws.mean(axis=0, dtype=float) * scale,
        "effect_low": low,
        "effect_high": high,
        "p_up": up,
        "p_down": down,
        "p_cutoff": up + down,
        "p_biggest": (ranks == 1).mean(axis=0),
        "p_top": (ranks <= settings.top).mean(axis=0),
        "rank": median_rank,
        "rank_low": rank_low,
        "rank_high": rank_high,
    }
    events = {
        "p_any_biggest": (ranks[:, is_listed] == 1).any(axis=1),
        "p_all_top": (ranks[:, is_listed] <= settings.top).all(axis=1),
        "p_all_cutoff": (np.abs(draws[:, is_listed]) > cutoff).all(axis=1),
    }
    return columns, {name: float(event.mean()) for name, event in events.items() if is_listed.any()}


def estimate_memory(data: Matrix, settings: Differential, _: object) -> Need:
    """Estimate the memory for two single-precision copies of the effect draws."""
    draw_count = min(settings.chains * settings.retained_sweeps, _MAX_DRAWS)
    return Need(
        8 * min(draw_count * len(data.values), _MAX_STORED_EFFECTS),
        "Keep fewer genes, as with `filter: {top_variable: 5000}` or, in a config, lower `sweeps` "
        "or `chains`.",
    )


PLUGIN = Algorithm(
    "differential",
    fit,
    Differential,
    k="never",
    missing=True,
    unusable=find_unusable_rows,
    check=check_input,
    describe=_describe_clusters,
    diagnostic_tables=("trace",),
    figures={"volcano": draw_volcano, "ranks": draw_ranks, "trace": draw_trace},
    memory=estimate_memory,
    soft=True,
    title="a moderated t test, with effects and ranks from a hierarchical Bayesian model",
    summary="The genes that are up or down between two conditions, with their ranks' intervals.",
    cite=[
        "Smyth 2004, Statistical Applications in Genetics and Molecular Biology 3:3",
        "Ambler and Green 2003, Bayesian two-way clustering for gene expression data",
    ],
)

"""Computes the gap statistic: within-cluster dispersion relative to uniform reference data."""

import math
from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd
from pydantic import Field

from genekin import kernel
from genekin.plugin import Assessment, Floats, IntArray, Measure, Need, Settings, Study, Validator


class GapSettings(Settings):
    references: int = Field(100, ge=2, le=100_000)
    """The number of uniform reference data sets, each clustered by the same method."""


def assess(study: Study, settings: GapSettings) -> Assessment:
    if study.finds_k:
        note = "undefined unless `k` is given, since the reference data need the same k"
        return Assessment({k: {"gap": math.nan} for k in study.fits}, notes=[note])
    # k = 1 needs no fit, and lets the statistic indicate that there are no clusters.
    ks, values = sorted({1, *study.fits}), study.data.values
    draw_reference = _build_reference_sampler(values)

    def compute_log_dispersions(values: Floats, labels: Mapping[int, IntArray]) -> Floats:
        labels = {1: np.zeros(len(values), int), **labels}
        dispersions = kernel.compute_scatter(values, list(labels.values())).squares.sum(axis=1)
        dispersion_by_k = dict(zip(labels, dispersions, strict=True))
        return np.log([dispersion_by_k.get(k) or np.nan for k in ks])

    def cluster_reference(index: int) -> tuple[Floats, Mapping[int, str]]:
        reference_values = draw_reference(study.rng("gap", index))
        refit = study.refit_on(reference_values, "gap", index)
        return compute_log_dispersions(reference_values, refit.labels), refit.failures

    results = study.map(cluster_reference, range(settings.references), "gap")
    reference_logs = np.array([row for row, _ in results])
    observed_logs = compute_log_dispersions(
        values, {k: fit.labels for k, fit in study.fits.items()}
    )
    gaps = reference_logs.mean(axis=0) - observed_logs
    standard_errors = reference_logs.std(axis=0, ddof=1) * math.sqrt(1 + 1 / len(reference_logs))
    table = pd.DataFrame(
        {"k": ks, "log_w": observed_logs, "reference_log_w": reference_logs.mean(axis=0)}
    )

    notes = [
        f"undefined for some k: {reason}" for _, failures in results for reason in failures.values()
    ][:1]
    if not notes and np.isnan(gaps).any():
        notes.append("undefined where no cluster has two rows that differ")
    if 1 not in study.fits and ks[1] == 2 and gaps[0] >= gaps[1] - standard_errors[1]:
        notes.append("two clusters are no better than one, so its rule would stop at k = 1")
    index_by_k = {k: ks.index(k) for k in study.fits}
    return Assessment(
        {k: {"gap": gaps[i], "gap_se": standard_errors[i]} for k, i in index_by_k.items()},
        {"gap": table.assign(gap=gaps, gap_se=standard_errors)},
        notes,
        errors={"gap": {k: standard_errors[i] for k, i in index_by_k.items()}},
    )


def _build_reference_sampler(values: Floats) -> Callable[[np.random.Generator], Floats]:
    """Return a uniform sampler of the rows' bounding box in their principal axes.

    Each sample has the same missing values as `values`.
    """
    is_missing = np.isnan(values)
    means = np.nan_to_num(kernel.compute_column_means(values))
    centred = np.where(is_missing, 0, values - means)
    axes = np.linalg.svd(centred, full_matrices=False).Vh
    scores = centred @ axes.T
    low, high = scores.min(axis=0), scores.max(axis=0)
    return lambda rng: np.where(
        is_missing, np.nan, rng.uniform(low, high, scores.shape) @ axes + means
    )


PLUGIN = Validator(
    "gap",
    assess,
    GapSettings,
    profiles=True,
    measures=[
        Measure(
            "gap",
            "highest",
            "gap statistic",
            "Its rule takes the first k that is within a standard error of the next.",
        )
    ],
    memory=lambda data, *_: Need(4 * data.values.nbytes),
    title="the gap statistic",
    summary="Within-cluster dispersion, compared with uniform data in the same bounding box.",
    cite=["Tibshirani, Walther and Hastie 2001, Journal of the Royal Statistical Society B 63:411"],
)

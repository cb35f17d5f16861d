"""Computes the figure of merit: how well clusters fitted without a column predict that column."""

import numpy as np
import pandas as pd

from genekin import kernel
from genekin.plugin import (
    Assessment,
    BoolArray,
    Floats,
    IntArray,
    Measure,
    Study,
    Validator,
    format_list,
)
from genekin_plugins.validators.folds import FoldSettings, select_folds

_VARIANT_NAMES = ("fom", "fom_2norm", "fom_1norm", "fom_range", "fom_ratio")


def assess(study: Study, settings: FoldSettings) -> Assessment:
    ks, values, ids = list(study.fits), study.observed, study.data.columns.ids
    folds, notes = select_folds(study, settings)

    # The axes are k, variant (followed by the cluster count), and column.
    scores = np.full((len(ks), len(_VARIANT_NAMES) + 1, len(ids)), np.nan)

    def score_fold(fold: IntArray) -> list[str]:
        refit = study.refit(columns=np.delete(np.arange(len(ids)), fold))
        if refit.draws:
            draw_counts = [len(draws) for draws in refit.draws.values()]
            variants = compute_fom_variants(
                kernel.compute_scatter(values[:, fold], np.concatenate(list(refit.draws.values())))
            )
            means = np.add.reduceat(variants, np.cumsum([0, *draw_counts[:-1]])) / np.reshape(
                draw_counts, (-1, 1, 1)
            )
            k_indices = np.array([ks.index(k) for k in refit.draws])
            scores[np.ix_(k_indices, np.arange(len(_VARIANT_NAMES) + 1), fold)] = means
        return [
            f"undefined for some k. Without {format_list(ids[fold], 3)}: {reason}"
            for reason in refit.failures.values()
        ]

    failures = [
        reason for reasons in study.map(score_fold, folds, "figure of merit") for reason in reasons
    ]
    # One nearly empty column would make every k undefined, so it is excluded at all k.
    is_scored = (~np.isnan(values)).sum(axis=0) > min(max(ks), len(values) - 1)
    if not is_scored.all():
        notes.append(f"columns with too few values were not scored: {format_list(ids[~is_scored])}")
    totals = (
        scores[:, :-1, is_scored].sum(axis=2) if is_scored.any() else scores[:, :-1, 0] * np.nan
    )
    if not failures and np.isnan(totals[:, 0]).any():
        failures = ["undefined where k is not below the number of rows"]

    table = {"k": np.repeat(ks, len(ids)), "column": np.tile(ids, len(ks))}
    table |= {
        name: scores[:, index].ravel() for index, name in enumerate((*_VARIANT_NAMES, "clusters"))
    }
    return Assessment(
        {
            k: dict(zip(_VARIANT_NAMES, row, strict=True))
            for k, row in zip(ks, totals.tolist(), strict=True)
        },
        tables={"fom_columns": pd.DataFrame(table)},
        notes=failures[:1] + notes,
        baselines={"fom": _compute_baseline(values, is_scored, max(ks))},
    )


def compute_fom_variants(scatter: kernel.Scatter) -> Floats:
    """Return the variants of the figure of merit (Yeung, Haynor and Ruzzo 2001).

    The axes are labeling, variant (followed by the cluster count), and column.
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        norm_1 = scatter.absolute / scatter.rows
        adjusted = np.sqrt(scatter.squares / (scatter.rows - scatter.clusters))
        norm_2 = np.sqrt(scatter.squares / scatter.rows)
        ratio = norm_1 / (scatter.separation / (scatter.clusters - 1))
        variants = np.stack(
            [adjusted, norm_2, norm_1, scatter.ranges / scatter.clusters, ratio, scatter.clusters],
            axis=1,
        )
    return np.where(np.isfinite(variants), variants, np.nan)


def _compute_baseline(values: Floats, is_scored: BoolArray, k: int) -> tuple[float, float]:
    """Return the figure of merit of one cluster, and 3 standard deviations under random labels.

    Under random labels, a column's sum of squares between k clusters is chi-squared with k - 1
    degrees of freedom.
    """
    total_scatter = kernel.compute_scatter(values, np.zeros(len(values)))
    standard_deviations = compute_fom_variants(total_scatter)[0, 0, is_scored]
    row_counts = total_scatter.rows[0, is_scored]
    null_deviations = (
        standard_deviations * np.sqrt(max(k - 1, 0) / 2) / np.maximum(row_counts - k, 1)
    )
    return float(standard_deviations.sum()), 3 * float(np.linalg.norm(null_deviations))


PLUGIN = Validator(
    "fom",
    assess,
    FoldSettings,
    profiles=True,
    measures=[Measure("fom", "knee", "adjusted figure of merit")],
    title="the figure of merit",
    summary="The figure of merit: the error in predicting each left-out column.",
    cite=["Yeung, Haynor and Ruzzo 2001, Bioinformatics 17:309"],
)

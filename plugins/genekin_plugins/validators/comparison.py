"""Compares an analysis with other methods, by figure of merit on a sample of the rows."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from pydantic import Field, field_validator

from genekin import kernel
from genekin.plugin import (
    Assessment,
    InputError,
    IntArray,
    Matrix,
    Need,
    Settings,
    Study,
    Tables,
    Validator,
    check_analysis,
    colour,
    labels_by,
    run_all,
    truncate_label,
)
from genekin_plugins.algorithms.mcmc import compute_visiting_order
from genekin_plugins.validators.fom import compute_fom_variants

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_CURRENT_METHOD = "this analysis"
# Within this relative distance of a verdict's level, another k repeats that point of each curve.
_MIN_RELATIVE_K_DISTANCE = 0.1


class ComparisonSettings(Settings):
    methods: dict[str, dict[str, Any]] = {  # noqa: RUF012
        "k-means": {"algorithm": "kmeans", "starts": 3},
        "Ward": {"algorithm": "hierarchical", "linkage": "ward", "metric": "euclidean"},
        "average, Pearson": {
            "algorithm": "hierarchical",
            "linkage": "average",
            "metric": "pearson",
        },
        "complete, Pearson": {
            "algorithm": "hierarchical",
            "linkage": "complete",
            "metric": "pearson",
        },
        "map": {"algorithm": "som"},
        "random": {"algorithm": "random", "draws": 1},
    }
    """The analyses to compare with, by name. Omit `k`: they use this analysis's values of k."""
    rows: int = Field(2000, ge=10, le=20_000)
    """The maximum number of rows to sample."""
    folds: int = Field(6, ge=2)
    """The maximum number of folds in which the columns are left out."""

    @field_validator("methods")
    @classmethod
    def _validate_methods(cls, methods: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
        for method_settings in methods.values():
            check_analysis({**method_settings, "k": 2})
        return methods


def _select_ks(study: Study) -> list[int]:
    """Return the fitted k, without those that a verdict added very near one of its levels."""
    levels = [level for fit in study.fits.values() if fit.verdict for level in fit.verdict.levels]
    return [
        k
        for k in study.fits
        if k in levels
        or all(abs(k - level) >= _MIN_RELATIVE_K_DISTANCE * level for level in levels)
    ]


def assess(study: Study, settings: ComparisonSettings) -> Assessment:
    row_count, column_count = study.data.shape
    rows = compute_visiting_order(study.data.values)[0]
    rows = rows[np.sort(study.rng("comparison").permutation(row_count)[: settings.rows])]
    ks, values = [k for k in _select_ks(study) if 0 < k < len(rows)], study.observed[rows]
    folds, seed = study.folds(settings.folds), int(study.rng("comparison", "seed").integers(2**63))
    if not ks or len(folds) < 2:
        return Assessment({}, notes=["requires clusters and at least two columns to leave out"])

    def score_fold(fold: IntArray) -> tuple[list[tuple[str, int, float]], list[str]]:
        columns = np.delete(np.arange(column_count), fold)
        training_data = study.part(rows, columns)
        held_out_values = values[
            np.isin(study.data.rows.retained_indices[rows], training_data.rows.retained_indices)
        ][:, fold]
        records, failures = [], []
        for name, method_settings in {_CURRENT_METHOD: study.settings, **settings.methods}.items():
            try:
                labels_by_k = labels_by(
                    training_data,
                    {
                        **method_settings,
                        "k": None if name == _CURRENT_METHOD and study.finds_k else ks,
                    },
                    seed,
                )
            except InputError as error:
                failures.append(f"{name} is excluded: {error}")
                continue
            scores = np.nansum(
                compute_fom_variants(
                    kernel.compute_scatter(held_out_values, list(labels_by_k.values()))
                )[:, 0],
                axis=1,
            )
            scored_ks = ks if name == _CURRENT_METHOD and study.finds_k else labels_by_k
            records += [(name, k, score) for k, score in zip(scored_ks, scores, strict=False)]
        return records, failures

    fold_results = run_all(score_fold, folds, "comparison")
    records = pd.DataFrame(
        [record for fold_records, _ in fold_results for record in fold_records],
        columns=["method", "k", "fom"],
    )
    table = records.groupby(["method", "k"], sort=False)["fom"].sum(min_count=len(folds)).dropna()
    notes = list(dict.fromkeys(failure for _, failures in fold_results for failure in failures))
    return Assessment({}, {"comparison": table.reset_index()}, notes)


def draw_comparison(tables: Tables, figure: "Figure") -> None:
    """Each method's error in predicting held-out columns: the adjusted figure of merit, on a sample
    of the rows. Lower is better. Compare methods at the same number of clusters.
    """
    if "comparison" not in tables:
        return
    figure.set_size_inches(6.4, 3.8)
    axes = figure.add_axes((0.11, 0.13, 0.62, 0.83))
    for index, (name, method_scores) in enumerate(
        tables["comparison"].groupby("method", sort=False)
    ):
        line_color, line_width = ("black", 2) if name == _CURRENT_METHOD else (colour(index), 1.2)
        axes.plot(
            method_scores["k"],
            method_scores["fom"],
            ".-",
            color=line_color,
            lw=line_width,
            label=f" {truncate_label(str(name))}",
        )
    if tables.k:
        axes.axvline(tables.k, color="#BBBBBB", linestyle=":", zorder=0)
    axes.set(xlabel="Number of clusters", ylabel="Adjusted figure of merit")
    axes.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    axes.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1), fontsize=8)


def estimate_memory(data: Matrix, settings: ComparisonSettings, _: object) -> Need:
    """Estimate two concurrent folds, each with copies of the sampled rows and their distances."""
    row_count = min(settings.rows, data.shape[0])
    fold_bytes = 48 * row_count * data.shape[1] + 4 * row_count**2
    return Need(2 * fold_bytes + 3 * data.values.nbytes)


PLUGIN = Validator(
    "comparison",
    assess,
    ComparisonSettings,
    profiles=True,
    figures={"methods": draw_comparison},
    memory=estimate_memory,
    title="the figure of merit compared with other methods",
    summary="Compares this method with others, by figure of merit on a sample of the rows.",
    cite=["Yeung, Haynor and Ruzzo 2001, Bioinformatics 17:309"],
)

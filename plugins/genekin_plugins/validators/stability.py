"""Measures how much the clusters change when columns are left out or rows are resampled."""

from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from pydantic import Field

from genekin import kernel
from genekin.plugin import (
    Assessment,
    ClusterDescriptions,
    Floats,
    IntArray,
    Measure,
    Need,
    Study,
    Tables,
    Validator,
    format_list,
    is_precomputed,
)
from genekin_plugins.validators.folds import FoldSettings, select_folds
from genekin_plugins.validators.silhouette import SAME_METRIC_CAVEAT, MetricSettings

_COLUMN_MEASURES = ("apn", "ad", "adm")
# Hennig's (2007) thresholds for a dissolved and a recovered cluster.
_DISSOLVED_JACCARD, _RECOVERED_JACCARD = 0.5, 0.75


class StabilitySettings(FoldSettings, MetricSettings):
    resamples: int = Field(100, ge=0, le=100_000)
    """The number of bootstrap samples of the rows, for each cluster's Jaccard index; 0 for none."""


class Overlap(NamedTuple):
    """The nonzero entries of the contingency table of the original and the refitted labels."""

    old: IntArray
    new: IntArray
    row_counts: IntArray

    @classmethod
    def from_labels(cls, old_labels: IntArray, new_labels: IntArray) -> Self:
        is_clustered = (old_labels >= 0) & (new_labels >= 0)
        new_cluster_count = int(new_labels.max()) + 1
        pair_codes, row_counts = np.unique(
            old_labels[is_clustered].astype(np.int64) * new_cluster_count
            + new_labels[is_clustered],
            return_counts=True,
        )
        return cls(*np.divmod(pair_codes, max(new_cluster_count, 1)), row_counts)


def assess(study: Study, settings: StabilitySettings) -> Assessment:
    scores: dict[int, dict[str, float]] = {k: {} for k in study.fits}
    tables, notes = {}, []
    if is_precomputed(study.metric):
        notes.append(
            "APN, AD and ADM leave out columns, so they are undefined for precomputed distances"
        )
    else:
        means, notes = _compute_column_measures(study, settings)
        for k, row in zip(scores, means.tolist(), strict=True):
            scores[k] |= dict(zip(_COLUMN_MEASURES, row, strict=True))
    if settings.resamples:
        table, failures = _bootstrap_clusters(study, settings.resamples)
        for k in scores:
            scores[k]["bootstrap_jaccard"] = table.loc[table["k"] == k, "jaccard"].mean()
        tables["stability_clusters"] = table
        notes += failures
    return Assessment(scores, tables, notes)


def _compute_column_measures(study: Study, settings: StabilitySettings) -> tuple[Floats, list[str]]:
    """Return APN, AD and ADM (Datta and Datta 2003) for each k, averaged over rows and folds."""
    folds, notes = select_folds(study, settings)
    ids = study.data.columns.ids
    values = study.data.values
    old_labellings = [fit.labels for fit in study.fits.values()]
    mean_distances = settings.build_distances(study).compute_mean_distances(old_labellings)
    # Shift the values towards 0, so that differences of cluster means lose no precision.
    values = values - np.nan_to_num(np.fmin.reduce(values))
    centres = [
        kernel.compute_cluster_means(values, labels, max(int(labels.max()) + 1, 1))
        for labels in old_labellings
    ]

    def score_fold(fold: IntArray) -> tuple[Floats, Mapping[int, str]]:
        refit = study.refit(columns=np.delete(np.arange(len(ids)), fold))
        measures = np.full((len(old_labellings), len(_COLUMN_MEASURES)), np.nan)
        for index, k in enumerate(study.fits):
            if k in refit.labels:
                measures[index] = _compare_labellings(
                    values,
                    old_labellings[index],
                    refit.labels[k],
                    mean_distances[index],
                    centres[index],
                )
        return measures, refit.failures

    fold_results = study.map(score_fold, folds, "stability")
    failures = [
        f"undefined for some k. Without {format_list(ids[fold], 3)}: {reason}"
        for fold, (_, fold_failures) in zip(folds, fold_results, strict=True)
        for reason in fold_failures.values()
    ]
    return np.mean([measures for measures, _ in fold_results], axis=0), failures[:1] + notes


def _compare_labellings(
    values: Floats,
    old_labels: IntArray,
    new_labels: IntArray,
    mean_distances: Floats,
    centres: Floats,
) -> Floats:
    """Return APN, AD and ADM for one fold.

    `mean_distances` has each row's mean distance to each old cluster, and `centres` has the old
    clusters' means.
    """
    pairs = Overlap.from_labels(old_labels, new_labels)
    if not len(pairs.row_counts):
        return np.full(len(_COLUMN_MEASURES), np.nan)
    new_cluster_count = int(new_labels.max()) + 1
    non_overlap = 1 - pairs.row_counts / np.bincount(pairs.old, pairs.row_counts)[pairs.old]
    distance = kernel.compute_cluster_means(mean_distances, new_labels, new_cluster_count)[
        pairs.new, pairs.old
    ]
    centre_differences = (
        kernel.compute_cluster_means(values, new_labels, new_cluster_count)[pairs.new]
        - centres[pairs.old]
    )
    # A pair shares a row, so both means have the columns that this row has.
    shift = np.sqrt(np.nanmean(centre_differences**2, axis=1) * values.shape[1])
    means: Floats = np.average([non_overlap, distance, shift], axis=1, weights=pairs.row_counts)
    return means


def _bootstrap_clusters(study: Study, resamples: int) -> tuple[pd.DataFrame, list[str]]:
    """Summarize each cluster's best Jaccard index in each resample (Hennig 2007)."""
    row_count = len(study.data.values)
    sizes = {k: np.bincount(fit.labels + 1)[1:] for k, fit in study.fits.items()}

    def score_resample(index: int) -> tuple[Floats, list[str]]:
        # A row that is drawn twice is used once: its copies would form a spurious cluster.
        sampled_rows = np.unique(study.rng("stability", index).integers(row_count, size=row_count))
        refit = study.refit(rows=sampled_rows)
        jaccards_by_k = [
            _compute_best_jaccards(fit.labels[sampled_rows], refit.labels[k], len(sizes[k]))
            if k in refit.labels
            else np.full(len(sizes[k]), np.nan)
            for k, fit in study.fits.items()
        ]
        return np.concatenate(jaccards_by_k), list(refit.failures.values())

    results = study.map(score_resample, range(resamples), "bootstrap")
    jaccards = pd.DataFrame(np.array([values for values, _ in results]))
    table = pd.DataFrame(
        {
            "k": np.repeat(list(sizes), [len(by_cluster) for by_cluster in sizes.values()]),
            "cluster": np.concatenate([np.arange(len(s)) + 1 for s in sizes.values()]),
            "size": np.concatenate(list(sizes.values())),
            "jaccard": jaccards.mean(),
            "dissolved": (jaccards <= _DISSOLVED_JACCARD).sum() / jaccards.count(),
            "recovered": (jaccards > _RECOVERED_JACCARD).sum() / jaccards.count(),
        }
    )
    first_failures = [failures[0] for _, failures in results if failures]
    notes = [
        f"at some k, {len(first_failures)} resamples are excluded: {reason}"
        for reason in first_failures[:1]
    ]
    return table[table["size"] > 0].reset_index(drop=True), notes


def _compute_best_jaccards(
    old_labels: IntArray, new_labels: IntArray, old_cluster_count: int
) -> Floats:
    """Return each old cluster's maximum Jaccard index with a new one; NaN if it has no rows."""
    pairs = Overlap.from_labels(old_labels, new_labels)
    old_sizes = np.bincount(old_labels + 1, minlength=old_cluster_count + 1)[1:]
    union_sizes = (
        old_sizes[pairs.old] + np.bincount(new_labels + 1)[pairs.new + 1] - pairs.row_counts
    )
    best = np.where(old_sizes > 0, 0, np.nan)
    np.maximum.at(best, pairs.old, pairs.row_counts / union_sizes)
    return best


def describe_clusters(tables: Tables) -> ClusterDescriptions:
    if "stability_clusters" not in tables:
        return {}
    jaccards = (
        tables["stability_clusters"].query(f"k == {tables.k}").set_index("cluster")["jaccard"]
    )
    return {"Bootstrap stability": jaccards.dropna().map(format_stability).to_dict()}


def format_stability(jaccard: float) -> str:
    """Format a bootstrap Jaccard index with its rating: stable, doubtful or unstable."""
    rating = (
        "stable"
        if jaccard > _RECOVERED_JACCARD
        else "doubtful"
        if jaccard > _DISSOLVED_JACCARD
        else "unstable"
    )
    return f"{jaccard:.2f} ({rating})"


PLUGIN = Validator(
    "stability",
    assess,
    StabilitySettings,
    measures=[
        Measure("bootstrap_jaccard", "highest", "mean bootstrap Jaccard"),
        Measure("apn", "lowest", "APN (proportion of non-overlap)"),
        Measure("ad", "knee", "AD (average distance)", SAME_METRIC_CAVEAT),
        Measure("adm", "lowest", "ADM (distance between means)"),
    ],
    describe=describe_clusters,
    memory=lambda data, _, ks: Need(16 * len(data.values) * sum(ks), "Try fewer values of k."),
    title="their stability",
    summary="How much clusters change without a column (APN, AD, ADM) and on resampled rows.",
    cite=[
        "Datta and Datta 2003, Bioinformatics 19:459",
        "Hennig 2007, Computational Statistics and Data Analysis 52:258",
    ],
)

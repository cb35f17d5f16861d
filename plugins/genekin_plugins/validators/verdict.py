"""Chooses k for any method by the verdict of the algorithm `auto` on the same rows."""

import math

import numpy as np

from genekin import kernel
from genekin.plugin import Assessment, Floats, IntArray, Measure, Settings, Study, Validator
from genekin_plugins.algorithms.verdict.decision import Judgement, judge
from genekin_plugins.algorithms.verdict.duplicates import resolve_duplicates
from genekin_plugins.algorithms.verdict.space import build_space

_IMPUTATION_NEIGHBOURS = 10
_MIN_SAMPLE_SIZE, _SAMPLE_ROWS_PER_K, _MIN_SAMPLED_MEMBERS = 5000, 400, 50


def assess(study: Study, _: Settings) -> Assessment:
    if study.metric.startswith("abs_"):
        return _build_skipped_assessment(
            study, f"it distinguishes a profile from its negation, unlike {study.metric}"
        )
    if study.data.shape[1] == 1:
        return _build_skipped_assessment(study, "one column has no pattern to test")
    rng = study.rng("verdict")
    space = resolve_duplicates(build_space(_prepare_values(study), rng), rng)
    labellings = np.array([fit.labels[space.row_order] for fit in study.fits.values()])
    sample = _sample_rows(labellings, max(study.fits), rng)
    judgement = judge(space.take_rows(sample), study.data.axis, rng, max_fitted_k=max(study.fits))
    k, reason = _choose_k(judgement, list(study.fits))
    level = min(judgement.levels, key=lambda level: abs(level - k), default=0)
    labels = judgement.levels.get(level, np.zeros(len(sample), int))
    scores = {
        fitted_k: {"verdict": kernel.compute_pair_scores(labels, fitted)["adjusted_rand"]}
        for fitted_k, fitted in zip(study.fits, labellings[:, sample], strict=True)
    }
    return Assessment(scores, choices={"verdict": (k, reason)})


def _sample_rows(labellings: IntArray, max_k: int, rng: np.random.Generator) -> IntArray:
    """Return the ascending indices of the rows to judge: all, unless `max_k` needs far fewer.

    A small cluster of any of `labellings` gets extra rows, so that the sample does not lose it.
    """
    row_count, sample_size = labellings.shape[1], max(_MIN_SAMPLE_SIZE, _SAMPLE_ROWS_PER_K * max_k)
    if row_count <= sample_size:
        return np.arange(row_count)
    order = rng.permutation(row_count)
    is_sampled = np.arange(row_count) < sample_size
    for labels in labellings[:, order]:
        labels = labels.clip(-1) + 1
        sampled_counts = np.bincount(labels[:sample_size], minlength=labels.max() + 1)
        for label in np.flatnonzero(sampled_counts < _MIN_SAMPLED_MEMBERS):
            is_sampled[np.flatnonzero(labels == label)[:_MIN_SAMPLED_MEMBERS]] = True
    return np.sort(order[is_sampled])


def _build_skipped_assessment(study: Study, reason: str) -> Assessment:
    return Assessment({k: {"verdict": math.nan} for k in study.fits}, notes=[reason])


def _prepare_values(study: Study) -> Floats:
    """Return complete rows whose Euclidean distances approximate the analysis's metric."""
    values, weights = study.data.values, study.data.columns.get("weight")
    if len(incomplete := np.flatnonzero(np.isnan(values).any(axis=1))):
        values = kernel.impute_knn(values, incomplete, _IMPUTATION_NEIGHBOURS, weighted=False)
        values = np.where(
            np.isnan(values), np.nan_to_num(kernel.compute_column_means(values)), values
        )
    if weights is not None:
        values = values[:, weights > 0]
    if study.metric.endswith(("pearson", "spearman", "kendall", "bicor", "cosine")):
        values = np.nan_to_num(kernel.normalize_rows(values, centre=study.metric != "cosine"))
    return values if weights is None else values * np.sqrt(weights[weights > 0])


def _choose_k(judgement: Judgement, ks: list[int]) -> tuple[int, str]:
    """Return the verdict's k if it is among `ks`, else its nearest level or the nearest k."""
    if judgement.structure == "noise":
        return min(ks), "the smallest, since the verdict finds no pattern beyond noise"
    subject = "distinct clusters" if judgement.structure == "distinct" else "cuts of a continuum"
    if judgement.k in ks:
        return judgement.k, f"the verdict's number of {subject}"
    levels = [level for level in judgement.levels if level in ks]
    k = min(levels or ks, key=lambda k: abs(k - judgement.k))
    kind = "level" if levels else "k"
    return k, f"the nearest {kind} to the verdict's {judgement.k} {subject}"


PLUGIN = Validator(
    "verdict",
    assess,
    profiles=True,
    chooses_k=True,
    measures=[Measure("verdict", "highest", "agreement with the verdict's clusters")],
    title="the verdict",
    summary="The default choice of k: the number of clusters that the algorithm `auto` supports.",
)

"""Consensus clustering: the partition that an algorithm finds again and again on resamples."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
import pandas as pd

from genekin.plugin import (
    Algorithm,
    ClusterDescriptions,
    Fit,
    InputError,
    IntArray,
    Matrix,
    Measure,
    Need,
    NoFit,
    Tables,
    check_analysis,
    is_precomputed,
    run_all,
)
from genekin_plugins.algorithms.consensus.decision import decide_verdict
from genekin_plugins.algorithms.consensus.figure import draw_cdf
from genekin_plugins.algorithms.consensus.matrix import (
    CDF_GRID,
    ConsensusMatrix,
    summarize_resamples,
)
from genekin_plugins.algorithms.consensus.reference import (
    Comparison,
    compare_directions,
    compare_with_references,
    compute_complete_rows,
    compute_log_pac,
    select_test_rows,
)
from genekin_plugins.algorithms.consensus.refinement import (
    add_kmeans_starts,
    merge_gradient_parts,
    refine_cut,
)
from genekin_plugins.algorithms.consensus.resampling import (
    MAX_MATRIX_ROWS,
    Resampler,
    get_subset_size,
)
from genekin_plugins.algorithms.consensus.settings import SIGNIFICANCE_LEVEL, ConsensusClustering
from genekin_plugins.algorithms.consensus.subgroups import (
    MIN_GROUP_SIZE,
    has_deep_valleys,
    merge_unseparated_clusters,
)
from genekin_plugins.algorithms.mcmc import centre_columns, scale_to_unit_rms

_MAX_DEFAULT_K, _MIN_ROWS = 10, 4
_MAX_CONCURRENT_MATRICES = 2


def check_data(data: Matrix, settings: ConsensusClustering) -> None:
    if len(data.values) < _MIN_ROWS:
        raise InputError(
            f"consensus_clustering needs at least {_MIN_ROWS} {data.axis} to resample, and there "
            f"are {len(data.values)}. Use hierarchical."
        )
    check_analysis(settings.describe_analysis([2])).select_usable_rows(data)


def fit_consensus(
    data: Matrix,
    settings: ConsensusClustering,
    ks: Sequence[int | None],
    rng_for: Callable[[None], np.random.Generator],
) -> list[Fit | NoFit]:
    row_count, rng = len(data.values), rng_for(None)
    max_k = min(get_subset_size(row_count, settings.row_fraction), MAX_MATRIX_ROWS)
    default_ks = range(2, min(_MAX_DEFAULT_K, row_count // 2, max_k) + 1)
    chooses_k = None in ks
    candidate_ks = list(default_ks) if chooses_k else [k for k in ks if k and k <= max_k]
    fits = _fit_each_k(data, settings, candidate_ks, rng, chooses_k) if candidate_ks else {}
    missing = NoFit(f"no resample of {max_k:,} {data.axis} has a fit at this k. Lower k.")
    if not fits:
        return [missing for _ in ks]
    best = min(fits.values(), key=lambda fit: fit.scores["rank"])
    shared_tables = {name: best.tables[name] for name in ("consensus_by_k", "consensus_cdf")}
    scores = dict.fromkeys(best.scores, np.nan)
    unclustered = Fit(
        np.full(row_count, -1), scores=scores, tables=shared_tables, verdict=best.verdict
    )
    if chooses_k:
        first = unclustered if best.verdict and best.verdict.structure == "noise" else best
        if settings.height == "dynamic":
            return [_apply_dynamic_cut(best, unclustered, settings) if first is best else first]
        return [first, *(fit for fit in fits.values() if fit is not first)]
    return [fits.get(k, missing) if k else unclustered for k in ks]


def _apply_dynamic_cut(best: Fit, unclustered: Fit, settings: ConsensusClustering) -> Fit:
    """Return `best` with its consensus tree cut dynamically, or `unclustered` without a cluster."""
    assert isinstance(best.posterior, np.ndarray)
    matrix = ConsensusMatrix(best.posterior)
    anchor_labels, notes = settings.cut_branches(matrix.tree, matrix.distances)
    if anchor_labels.max() < 0:
        return replace(unclustered, notes=notes)
    fit = matrix.build_fit(anchor_labels)
    tables = {**best.tables, **fit.tables}
    return replace(fit, scores=best.scores, tables=tables, verdict=best.verdict, notes=best.notes)


def _fit_each_k(
    data: Matrix,
    settings: ConsensusClustering,
    ks: list[int],
    rng: np.random.Generator,
    chooses_k: bool,
) -> dict[int, Fit]:
    """Return the fits, with their scores against the references and the verdict."""
    # An algorithm that finds its own k gives one consensus matrix, which is cut at each k.
    resampler = Resampler.create(settings, ks if settings.takes_k else ks[:1])
    labels = resampler.cluster_resamples(data, int(rng.integers(2**62)))
    if chooses_k and not settings.takes_k:
        ks = [_get_median_cluster_count(labels[0])]
    indices = np.arange(len(ks)) % len(labels)
    resamples_by_k = {
        k: labels[index] for k, index in zip(ks, indices, strict=True) if labels[index].max() >= 0
    }
    summary_list = run_all(
        lambda k: summarize_resamples(resamples_by_k[k], k),
        list(resamples_by_k),
        "consensus matrices",
        most=_MAX_CONCURRENT_MATRICES,
    )
    summaries = dict(zip(resamples_by_k, summary_list, strict=True))
    indices = indices[np.isin(ks, list(summaries))]
    has_verdict = settings.references > 0 and not is_precomputed(settings.metric)
    comparison = None
    if has_verdict and summaries:
        values = compute_complete_rows(data, settings.metric or "euclidean")
        values = scale_to_unit_rms(centre_columns(values))[0]
        # A random sample can lack a rare group, which the finest cut is most likely to separate.
        finest_groups = merge_unseparated_clusters(values, summaries[max(summaries)][0].labels)
        test_data = data.take(select_test_rows(finest_groups, rng))
        comparison = compare_with_references(test_data, resampler, rng, "gaussian")
    pacs = {k: fit.scores["pac"] for k, (fit, _) in summaries.items()}
    stability = -compute_log_pac(np.array(list(pacs.values())))
    if comparison is not None:
        stability = comparison.relative_stability[indices]
    ranked_ks = [list(summaries)[index] for index in np.argsort(-stability, kind="stable")]
    stable_k, verdict = ranked_ks[0], None
    has_structure = _get_p_value(comparison) <= SIGNIFICANCE_LEVEL
    if has_structure and (
        refined := refine_cut(data, values, settings, summaries, stable_k, finest_groups, rng)
    ):
        refined_k = int(refined[0].labels.max()) + 1
        summaries[refined_k] = refined
        ranked_ks.sort(key=lambda k: k != refined_k)
    by_k = pd.DataFrame([{"k": k, **fit.scores} for k, (fit, _) in summaries.items()])
    by_k["delta_area"] = by_k["area"].pct_change().fillna(by_k["area"])
    if comparison is not None:
        by_k["reference_pac"] = comparison.pac[1:, indices].mean(axis=0)
    by_k["relative_stability"] = stability
    by_k["rank"] = [ranked_ks.index(k) + 1 for k in summaries]

    def compute_p_value(distribution: Literal["uniform", "heavy_tailed"]) -> float | None:
        if distribution == "uniform":
            ks = [min(stable_k, ranked_ks[0])]
            other = compare_with_references(
                test_data, Resampler.create(settings, ks), rng, distribution
            )
            if (
                _get_p_value(other) > SIGNIFICANCE_LEVEL
                and (refit_settings := add_kmeans_starts(settings))
                and has_deep_valleys(values, summaries[ranked_ks[0]][0].labels)
            ):
                # Resamples that omit a rare group lower the tightness of the data.
                refitter = Resampler.create(refit_settings, ks)
                other = compare_with_references(test_data, refitter, rng, distribution)
        elif np.count_nonzero(np.bincount(finest_groups) >= MIN_GROUP_SIZE) > 1:
            # A distant rare group also gives heavy tails, and `compare_directions` would not detect
            # it.
            other = None
        else:
            other = compare_directions(test_data, resampler, rng)
        return None if other is None else other.p_value

    if has_verdict:
        best = summaries[ranked_ks[0]][0]
        best_pac = (
            best.scores["pac"]
            if ranked_ks[0] < stable_k
            else min(pacs[stable_k], best.scores["pac"])
        )
        group_count = int(merge_gradient_parts(values, best.labels, settings).max()) + 1
        verdict = decide_verdict(
            _get_p_value(comparison), best_pac, group_count, best.labels, ranked_ks, compute_p_value
        )
    cdf = {
        "k": np.repeat(list(summaries), len(CDF_GRID)),
        "consensus": np.tile(CDF_GRID, len(summaries)),
        "cdf": np.concatenate([curve for _, curve in summaries.values()]),
    }
    tables = {"consensus_by_k": by_k, "consensus_cdf": pd.DataFrame(cdf)}
    notes = []
    if settings.references and not has_verdict:
        notes.append("references need profiles, so there is no verdict, and PAC alone chooses k")
    scores = {
        k: {str(name): float(value) for name, value in row.items()}
        for k, (_, row) in zip(summaries, by_k.drop(columns="k").iterrows(), strict=True)
    }
    return {
        k: replace(
            fit, scores=scores[k], tables={**fit.tables, **tables}, verdict=verdict, notes=notes
        )
        for k, (fit, _) in summaries.items()
    }


def _get_p_value(comparison: Comparison | None) -> float:
    return 1.0 if comparison is None else comparison.p_value


def _get_median_cluster_count(resamples: IntArray) -> int:
    """Clusters of one row do not count, since rows in no cluster have such labels."""
    counts = [np.count_nonzero(np.bincount(labels + 1)[1:] > 1) for labels in resamples]
    return min(max(int(np.median(counts)), 1), MAX_MATRIX_ROWS)


def estimate_memory(data: Matrix, settings: ConsensusClustering, ks: Sequence[int]) -> Need:
    row_count, ks = len(data.values), ks or range(2, _MAX_DEFAULT_K + 1)
    label_bytes = 12 * settings.resamples * len(ks) * row_count
    matrix_bytes = 40 * _MAX_CONCURRENT_MATRICES * min(row_count, MAX_MATRIX_ROWS) ** 2
    return Need(
        label_bytes + matrix_bytes + 80 * sum(ks) * row_count,
        "Lower resamples, or try fewer values of k.",
    )


def describe_clusters(tables: Tables) -> ClusterDescriptions:
    if "cluster_consensus" not in tables:
        return {}
    consensus = tables["cluster_consensus"].set_index("cluster")["consensus"].dropna()
    return {"Cluster consensus": consensus.map("{:.2f}".format).to_dict()}


PLUGIN = Algorithm(
    "consensus_clustering",
    fit_consensus,
    ConsensusClustering,
    k="optional",
    instead_of_k="height",
    every_k=True,
    explores=True,
    missing=True,
    sort_rows=True,
    check=check_data,
    memory=estimate_memory,
    measures=[
        Measure("rank", "lowest", "rank by relative stability and the separation of subgroups"),
        Measure("relative_stability", "highest", "stability relative to data without clusters"),
        Measure("pac", "lowest", "PAC (proportion of ambiguous pairs)"),
    ],
    figures={"cdf": draw_cdf},
    describe=describe_clusters,
    title="consensus clustering",
    summary="Clusters resamples with any algorithm, and tests their consensus against no clusters.",
    cite=[
        "Monti, Tamayo, Mesirov and Golub 2003, Machine Learning 52:91",
        "Senbabaoglu, Michailidis and Li 2014, Scientific Reports 4:6207",
        "John et al. 2020, Scientific Reports 10:1816",
    ],
)

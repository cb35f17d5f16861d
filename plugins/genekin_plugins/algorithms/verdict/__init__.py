"""The verdict: distinct clusters, a continuum or noise, and how many."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd
from pydantic import Field

from genekin import kernel
from genekin.plugin import (
    Algorithm,
    Axis,
    ClusterDescriptions,
    Fit,
    Floats,
    InputError,
    IntArray,
    Matrix,
    Need,
    NoFit,
    Settings,
    Tables,
    colour,
    format_count,
    in_order,
)
from genekin_plugins.algorithms.kmeans import reject_k_above_distinct_rows
from genekin_plugins.algorithms.verdict import messages
from genekin_plugins.algorithms.verdict.checks import check_stability
from genekin_plugins.algorithms.verdict.decision import MIN_ROWS, Judgement, judge, skip_batch_level
from genekin_plugins.algorithms.verdict.duplicates import resolve_duplicates
from genekin_plugins.algorithms.verdict.levels import fit_kmeans
from genekin_plugins.algorithms.verdict.space import Space, build_space, is_standardized
from genekin_plugins.algorithms.verdict.subjects import judge_subjects
from genekin_plugins.algorithms.verdict.tree import build_partition_tree
from genekin_plugins.algorithms.verdict.valleys import find_intermediate_rows
from genekin_plugins.algorithms.verdict.whitening import find_whitened_space
from genekin_plugins.validators.stability import format_stability

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_TREE_ROWS = 30_000


class Auto(Settings):
    assign: Literal["patterned", "all", "strict"] = "patterned"
    """`patterned` excludes a background of noise, if there is one. `strict` also excludes the
    outliers, and the rows in the middle third between two centers."""
    max_k: int | None = Field(None, ge=2)
    """The maximum number of clusters to report. By default there is no limit."""
    rows: int | None = Field(None, ge=100)
    """To save time, judge only this many rows, drawn at random. By default all are judged."""


def check_input(data: Matrix, _: Auto) -> None:
    if data.shape[1] == 2 and len(data.values) > 2 and is_standardized(data.values):
        raise InputError(
            "two standardized values make two perfect clusters, even of noise. For two conditions, "
            "use differential on the logs of the replicates."
        )


def fit(
    data: Matrix,
    settings: Auto,
    ks: Sequence[int | None],
    rng_for: Callable[[None], np.random.Generator],
) -> list[Fit | NoFit]:
    rng = rng_for(None)
    space, seed = build_space(data.values, rng), int(rng.integers(2**62))
    if ks != [None]:
        cuts = fit_kmeans(space.points, filter(None, ks), seed) | {0: np.full(data.shape[0], -1)}
        return [
            Fit(space.restore_order(cuts[k]), k=k) if k in cuts else reject_k_above_distinct_rows(k)
            for k in (k or 0 for k in ks)
        ]
    space, judgement, is_whitened = _judge_best_space(
        data.values, space, data.axis, settings, rng, seed
    )
    if (subjects := data.rows.get("subject")) is not None:

        def judge_rows(values: Floats) -> tuple[Space, Judgement]:
            return _judge_best_space(
                values, build_space(values, rng), data.axis, settings, rng, seed
            )[:2]

        codes = pd.factorize(subjects[space.row_order])[0]
        judgement = judge_subjects(judgement, data.values[space.row_order], codes, judge_rows)
    if (batches := data.rows.get("batch")) is not None:
        judgement = skip_batch_level(judgement, pd.factorize(batches)[0][space.row_order])
    k, row_count = judgement.k, data.shape[0]
    verdict = messages.build_verdict(judgement, row_count, is_embedding=space.is_embedding)
    if not k and row_count < MIN_ROWS:
        reason = f"Fewer than {MIN_ROWS} {data.axis} can show no clusters. To cut them, give k."
        verdict = messages.build_noise_verdict(reason, "Too few to judge.")
    elif not k and not space.dimension:
        verdict = messages.build_noise_verdict(f"All {data.axis} are the same.")

    # Every level, and k-means at the counts that a reader may want beside them.
    max_k = min(settings.max_k or row_count, row_count // 2)
    nearby = {*range(2, 9), *range(k - 2, k + 3)}
    other_ks = {other for other in nearby if 2 <= other <= max_k} | set(verdict.runners_up)
    cuts = fit_kmeans(space.points, sorted(other_ks - set(judgement.levels)), seed)
    path = _tabulate_path(space, cuts | judgement.levels)
    cuts |= {
        level: _exclude_rows(space, judgement, labels, settings.assign)
        for level, labels in judgement.levels.items()
    }
    labels, tables = cuts.pop(k, np.full(row_count, -1)), {"path": path}
    remarks = list(verdict.remarks)
    if k > 1:
        stabilities = check_stability(space.points, judgement.levels[k], rng)[1]
        clusters = pd.DataFrame({"cluster": range(k), "stability": stabilities})
        tables["clusters"] = clusters[clusters["cluster"].isin(labels)]
    if k and settings.assign == "patterned" and (noise_count := int((labels < 0).sum())):
        noise_rows = format_count(noise_count, data.axis.removesuffix("s"))
        remarks.insert(0, f"Left {noise_rows} unassigned, as noise.")
    if is_whitened:
        remarks.append(messages.WHITENING_REMARK)
    if settings.rows and settings.rows < row_count:
        remarks.append(f"Only {settings.rows:,} {data.axis} were judged, as `rows` asks.")
    confidence = judgement.confidence
    chosen = Fit(
        space.restore_order(labels),
        k=k,
        confidence=None if confidence is None else space.restore_order(confidence),
        verdict=replace(verdict, remarks=remarks),
        tables=tables,
    )
    return [chosen, *(Fit(space.restore_order(cuts[other]), k=other) for other in sorted(cuts))]


def _judge_best_space(
    values: Floats, space: Space, axis: Axis, settings: Auto, rng: np.random.Generator, seed: int
) -> tuple[Space, Judgement, bool]:
    """Return `space` or its whitened form, that space's judgment, and whether it is whitened."""
    space = resolve_duplicates(space, rng)
    judgement = judge(space, axis, rng, max_k=settings.max_k, max_rows=settings.rows)
    has_unexplained_pattern = judgement.structure != "noise" and not judgement.is_complete
    if (
        axis == "samples"
        and has_unexplained_pattern
        and (whitened := find_whitened_space(values, space, seed))
    ):
        candidate = judge(whitened, axis, rng, max_k=settings.max_k, max_rows=settings.rows)
        if candidate.supersedes(judgement):
            return whitened, candidate, True
    return space, judgement, False


def _exclude_rows(space: Space, judgement: Judgement, labels: IntArray, assign: str) -> IntArray:
    """Return `labels` with -1 for the rows that `assign` excludes."""
    is_excluded = judgement.is_background & (judgement.has_noise and assign == "patterned")
    if assign == "strict":
        is_excluded = judgement.is_background | find_intermediate_rows(space.points, labels)
    return np.where(is_excluded, -1, labels)


def _tabulate_path(space: Space, cuts: dict[int, IntArray]) -> pd.DataFrame:
    """Return the fraction of the judged variance that each cut explains."""
    ks, centred = sorted(cuts), space.points - space.points.mean(axis=0)
    between = [
        np.bincount(cuts[k]) @ (kernel.compute_cluster_means(centred, cuts[k]) ** 2).sum(axis=1)
        for k in ks
    ]
    explained = np.array(between) / max(np.sum(centred**2), 1e-300)
    return pd.DataFrame({"k": ks, "explained": explained})


def add_trees(data: Matrix, _: Auto, fits: Sequence[Fit]) -> list[Fit]:
    def with_tree(fit: Fit) -> Fit:
        if not (fit.verdict and 1 < len(data.values) <= _MAX_TREE_ROWS):
            return fit
        tree = build_partition_tree(data.values, in_order(fit.labels, data))
        method = "Ward's" + " within each cluster, and then between neighbors" * bool(fit.k)
        return replace(fit, tree=tree, details={"tree_method": method})

    return [with_tree(fit) for fit in fits]


def describe_clusters(tables: Tables) -> ClusterDescriptions:
    if "clusters" not in tables:
        return {}
    return {
        "Stability": tables["clusters"]
        .set_index("cluster")["stability"]
        .map(format_stability)
        .to_dict()
    }


def draw_path(tables: Tables, figure: "Figure") -> None:
    """The fraction of the variance that the clusters explain, at each number of clusters. Rings
    mark the verdict's levels, and the dotted line its default."""
    if "path" not in tables or tables["path"].empty:
        return
    path = tables["path"]
    figure.set_size_inches(6.4, 3.8)
    axes = figure.add_axes(
        (0.11, 0.13, 0.86, 0.83), xlabel="Number of clusters", ylabel="Variance explained"
    )
    axes.plot(path["k"], path["explained"], ".-", color=colour(1), label="Cuts")
    levels = path[path["k"].isin(tables.fit.verdict.levels if tables.fit.verdict else [])]
    axes.plot(
        levels["k"], levels["explained"], "o", color="#333333", mfc="none", ms=10, label="Levels"
    )
    if tables.k:
        axes.axvline(tables.k, color="#888888", linestyle=":", zorder=0)
    axes.xaxis.get_major_locator().set_params(integer=True, min_n_ticks=1)  # type: ignore[call-arg]
    axes.legend(frameon=False)


PLUGIN = Algorithm(
    "auto",
    fit,
    Auto,
    k="optional",
    every_k=True,
    explores=True,
    check=check_input,
    finish=add_trees,
    describe=describe_clusters,
    figures={"path": draw_path},
    memory=lambda data, *_: Need(6 * data.values.nbytes + 10_000 * len(data.values)),
    title="a mixture of round or elongated components, joined unless a valley separates them",
    summary="Says whether there are clusters and how many, and finds them from coarse to fine.",
    cite=[
        "Peel and McLachlan 2000, Statistics and Computing 10:339",
        "Hennig 2010, Advances in Data Analysis and Classification 4:3",
    ],
)

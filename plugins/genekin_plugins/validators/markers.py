"""Ranks the genes that distinguish each cluster of samples from the other samples."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np
import pandas as pd
from pydantic import Field

from genekin.kernel import MarkerScores, score_markers
from genekin.plugin import (
    LINEAR_SCALES,
    Assessment,
    Axis,
    Dataset,
    Floats,
    InputError,
    IntArray,
    Matrix,
    Need,
    Settings,
    StringArray,
    Study,
    Tables,
    Validator,
    colour,
    get_figure_option,
    infer_scale,
    require_memory,
    truncate_label,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_LISTED_GENES = 8
_EMPTY_TABLE_COLUMNS = ("k", "cluster", "rank", "id", "auc", "log_fold_change", "mean", "mean_rest")
_MAX_DRAWN_CLUSTERS, _MAX_DRAWN_GENES, _MAX_DRAWN_GENES_PER_CLUSTER = 48, 90, 6
_MAX_DOT_AREA = 75
# The kernel's batch of transposed entries, its cursors and its copies of the labels.
_BYTES_PER_SAMPLE, _FIXED_BYTES = 450, 64e6


class MarkerSettings(Settings):
    top: int = Field(50, ge=1)
    """The number of genes that the table lists for each cluster, by descending AUC."""


class MarkerRanking(NamedTuple):
    """The scores of all genes at one k, and each cluster's best genes in descending order."""

    k: int
    scores: MarkerScores
    log_fold_changes: Floats
    genes_by_label: dict[int, IntArray]


def require_samples(_: Matrix, __: MarkerSettings, axis: Axis) -> None:
    if axis != "samples":
        raise InputError("markers applies to clusters of samples or cells. Set `axis: samples`.")


def estimate_memory(data: Matrix, _: MarkerSettings, ks: Sequence[int]) -> Need:
    return _estimate_memory(data.shape[0], data.shape[1], ks)


def _estimate_memory(sample_count: int, gene_count: int, ks: Sequence[int]) -> Need:
    # For each cluster of every k: four sums over all samples, four over one batch, and four
    # accumulators of the batches. In addition, the scores and temporaries of one k.
    float_count = gene_count * (12 * sum(ks) + 30 * max(ks, default=0))
    required_bytes = _FIXED_BYTES + _BYTES_PER_SAMPLE * sample_count + 8 * float_count
    return Need(required_bytes, "Fit fewer or smaller values of k.")


def assess(study: Study, settings: MarkerSettings) -> Assessment:
    expression = get_clustered_expression(study)
    if infer_scale(expression) == "embedding":
        return Assessment({}, notes=["none are listed, since the data have components, not genes"])
    has_detection = _has_detection_limit(expression)
    marker_tables, profile_tables = [], []
    for k, scores, changes, rankings in rank_markers(study, expression, settings.top):
        columns = {"auc": scores.auc, "log_fold_change": changes}
        columns |= {"mean": scores.means, "mean_rest": scores.rest_means}
        if has_detection:
            columns["detected"] = scores.detection_rates
            columns["detected_rest"] = scores.rest_detection_rates
        table = _build_table(k, rankings, columns, expression)
        table.insert(2, "rank", table.groupby("cluster").cumcount() + 1)
        marker_tables.append(table)
        sizes = np.bincount(study.fits[k].labels + 1)[1:]
        drawn_genes = _select_drawn_genes(rankings, scores, sizes)
        all_drawn_genes = np.concatenate(list(drawn_genes.values()))
        columns = {name: columns[name] for name in ("mean", "detected") if name in columns}
        table = _build_table(k, dict.fromkeys(drawn_genes, all_drawn_genes), columns, expression)
        owners = np.repeat(list(drawn_genes), list(map(len, drawn_genes.values()))) + 1
        table.insert(3, "marker_of", np.tile(owners, len(drawn_genes)))
        profile_tables.append(table)
    if not marker_tables:
        return Assessment({}, {"markers": pd.DataFrame(columns=list(_EMPTY_TABLE_COLUMNS))})
    tables = {"markers": marker_tables, "marker_profiles": profile_tables}
    return Assessment({}, {name: pd.concat(t, ignore_index=True) for name, t in tables.items()})


def rank_markers(study: Study, expression: Dataset, max_count: int) -> Iterator[MarkerRanking]:
    """Yield up to `max_count` genes for each cluster, at each k that divides the samples."""
    # Samples in no cluster are among the rest, so one cluster can have markers too.
    labellings = {k: fit.labels for k, fit in study.fits.items() if np.ptp(fit.labels) > 0}
    if not labellings:
        return
    gene_count, sample_count = expression.shape
    require_memory(_estimate_memory(sample_count, gene_count, list(labellings)), "markers")
    is_linear = infer_scale(expression) in LINEAR_SCALES
    id_ranks = np.argsort(np.argsort(expression.genes, kind="stable"))
    all_scores = score_markers(expression.storage, list(labellings.values()))
    batches = expression.columns.get("batch") if study.dataset.components else None
    stratified = {}
    if batches is not None:
        # Aligning the components leaves the batch effect in the genes.
        stratified = _compare_within_batches(expression, labellings, batches, is_linear=is_linear)
    for (k, labels), scores in zip(labellings.items(), all_scores, strict=True):
        changes = _compute_log_fold_changes(scores, is_linear=is_linear)
        if stratified:
            auc, changes = np.where(np.isnan(stratified[k]), [scores.auc, changes], stratified[k])
            scores = scores._replace(auc=auc)
        genes_by_label = {
            label: _rank_genes(scores.auc[label], changes[label], id_ranks, max_count)
            for label in np.flatnonzero(np.bincount(labels + 1)[1:]).tolist()
        }
        yield MarkerRanking(k, scores, changes, genes_by_label)


def _compare_within_batches(
    expression: Dataset, labellings: dict[int, IntArray], batches: StringArray, *, is_linear: bool
) -> dict[int, Floats]:
    """Return by k the AUC and the log fold change, 2 x clusters x genes, as means over the batches.

    The weights are van Elteren's (1960). The result is NaN for a cluster that shares no batch
    with other samples. Each batch is ranked once for all k.
    """
    accumulators = {
        k: np.zeros((2, 2, labels.max() + 1, expression.shape[0]))
        for k, labels in labellings.items()
    }
    for columns in map(np.asarray, pd.Series(batches).groupby(batches).indices.values()):
        # Numbered within the batch, so that its cost does not grow with absent clusters.
        encodings = {
            k: np.unique(labels[columns], return_inverse=True)
            for k, labels in labellings.items()
            if np.ptp(labels[columns]) > 0
        }
        if not encodings:
            continue
        batch_scores = score_markers(
            expression.take(columns=columns).storage, [codes for _, codes in encodings.values()]
        )
        for (k, (present_labels, codes)), scores in zip(
            encodings.items(), batch_scores, strict=True
        ):
            sizes, is_cluster = np.bincount(codes)[:, None], present_labels >= 0
            values = np.array([scores.auc, _compute_log_fold_changes(scores, is_linear=is_linear)])
            weights = np.isfinite(values) * sizes * (len(columns) - sizes) / (len(columns) + 1)
            value_sums, weight_sums = accumulators[k]
            terms = weights * np.where(weights > 0, values, 0)
            value_sums[:, present_labels[is_cluster]] += terms[:, is_cluster]
            weight_sums[:, present_labels[is_cluster]] += weights[:, is_cluster]
    for value_sums, weight_sums in accumulators.values():
        value_sums /= np.where(weight_sums > 0, weight_sums, np.nan)
    return {k: means for k, (means, _) in accumulators.items()}


def get_clustered_expression(study: Study) -> Dataset:
    """Return `Dataset.expression` without the samples that the analysis excluded."""
    expression, clustered = study.dataset.expression, study.data
    if clustered.shape[0] == expression.shape[1]:
        return expression
    indices = expression.columns.expand_to_input(np.arange(expression.shape[1]), -1)
    return expression.take(columns=indices[clustered.rows.retained_indices])


def _has_detection_limit(expression: Dataset) -> bool:
    """Return whether 0 is the smallest value, so that a value above 0 is a detection."""
    if expression.sparse is not None:
        return expression.sparse.csr.minimum == 0
    return bool(np.fmin.reduce(expression.values, axis=None) == 0)


def _compute_log_fold_changes(scores: MarkerScores, *, is_linear: bool) -> Floats:
    """Return the difference of the means, or for linear values the log2 of their ratio."""
    if not is_linear:
        return scores.means - scores.rest_means
    with np.errstate(divide="ignore", invalid="ignore"):
        changes: Floats = np.log2(scores.means.clip(0) / scores.rest_means.clip(0))
    return changes


def _rank_genes(auc: Floats, changes: Floats, id_ranks: IntArray, max_count: int) -> IntArray:
    """Return the indices of the best genes with an AUC: by AUC, then fold change, then id."""
    candidates = np.flatnonzero(~np.isnan(auc))
    if len(candidates) > max_count:
        threshold = np.partition(auc[candidates], -max_count)[-max_count]
        candidates = candidates[auc[candidates] >= threshold]
    order = np.lexsort((id_ranks[candidates], -changes[candidates], -auc[candidates]))
    return candidates[order[:max_count]]


def _build_table(
    k: int, genes_by_label: dict[int, IntArray], columns: dict[str, Floats], expression: Dataset
) -> pd.DataFrame:
    """Return a row for each label and each of its genes, with the entries of `columns`."""
    labels = np.repeat(list(genes_by_label), list(map(len, genes_by_label.values())))
    genes, metadata = np.concatenate(list(genes_by_label.values())), expression.rows
    table = {"k": k, "cluster": labels + 1, "id": metadata.ids[genes]}
    if metadata.symbols is not None:
        table["symbol"] = metadata.symbols[metadata.retained_indices[genes]]
    return pd.DataFrame(table | {name: array[labels, genes] for name, array in columns.items()})


def _select_drawn_genes(
    rankings: dict[int, IntArray], scores: MarkerScores, sizes: IntArray
) -> dict[int, IntArray]:
    """Return a few markers of each of the largest clusters, with no gene repeated.

    Similar clusters share their best markers, so a gene is drawn for the cluster where it peaks.
    """
    labels = sorted(sorted(rankings, key=lambda label: -sizes[label])[:_MAX_DRAWN_CLUSTERS])
    max_count = min(_MAX_DRAWN_GENES // len(labels), _MAX_DRAWN_GENES_PER_CLUSTER)
    drawn_genes = {}
    for index, label in enumerate(labels):
        genes = rankings[label][scores.auc[label, rankings[label]] > 0.5]
        means = np.nan_to_num(scores.means[np.ix_(labels, genes)], nan=-np.inf)
        drawn_genes[label] = genes[means.argmax(axis=0) == index][:max_count]
    return drawn_genes


def _get_gene_names(table: pd.DataFrame) -> "pd.Series[str]":
    return (
        table["symbol"].where(table["symbol"] != "", table["id"])
        if "symbol" in table
        else table["id"]
    )


def draw_dot_plot(tables: Tables, figure: "Figure") -> None:
    """The best markers of each cluster, among the genes whose mean is highest there. Color is the
    gene's mean, scaled from its lowest cluster to its highest. Where the data have zeros, dot area
    is the fraction of the cluster in which the gene is detected.
    """
    table = tables.get("marker_profiles")
    if table is None or (table := table[table["k"] == tables.k]).empty:
        return
    if selected := get_figure_option("clusters"):
        ranks = {cluster: rank for rank, cluster in enumerate(selected)}
        table = table[table["cluster"].isin(selected) & table["marker_of"].isin(selected)]
        table = table.sort_values(["cluster", "marker_of"], key=lambda column: column.map(ranks))
        if table.empty:
            return
    clusters = table["cluster"].unique()
    genes = table[table["cluster"] == clusters[0]]
    means = table["mean"].to_numpy().reshape(len(clusters), -1)
    minima, maxima = np.fmin.reduce(means), np.fmax.reduce(means)
    shades = np.divide(means - minima, maxima - minima, np.ones_like(means), where=maxima > minima)
    names = [truncate_label(name, 20) for name in _get_gene_names(genes)]
    left, top = 0.35 + 0.062 * max(map(len, names)), 0.5
    top += 0.062 * max(map(len, get_figure_option("cluster_names", {}).values()), default=0)
    plot_width, plot_height = 0.21 * max(len(clusters), 4), 0.135 * max(len(genes), 8)
    width, height = left + plot_width + 1.25, top + max(plot_height + 0.3, 2.7)
    figure.set_size_inches(width, height)

    def to_figure_box(
        x: float, y: float, dx: float, dy: float
    ) -> tuple[float, float, float, float]:
        """Convert inches from the top left corner to figure coordinates."""
        return x / width, 1 - (y + dy) / height, dx / width, dy / height

    axes = figure.add_axes(to_figure_box(left, top, plot_width, plot_height))
    cluster_indices, gene_indices = np.indices(means.shape).reshape(2, -1)
    rates = table["detected"].fillna(0) if "detected" in table else 1
    dots = axes.scatter(
        cluster_indices,
        gene_indices,
        _MAX_DOT_AREA * rates,
        shades.ravel(),
        cmap=get_figure_option("colormap", "Reds"),
        vmin=0,
        vmax=1,
        edgecolors="#777777",
        linewidths=0.25,
        rasterized=len(table) > 500,
    )
    owners = genes["marker_of"].to_numpy()
    boundaries = np.flatnonzero(np.diff(owners)) + 0.5
    axes.hlines(boundaries, -0.6, len(clusters) - 0.4, "#DDDDDD", linewidths=0.6, zorder=0)
    strip_x = np.full(len(owners), -0.75)
    axes.barh(range(len(owners)), 0.25, 1, strip_x - 0.25, color=list(map(colour, owners)))
    axes.set_yticks(range(len(names)), names, fontsize=7)
    cluster_names = get_figure_option("cluster_names", {})
    tick_labels = [cluster_names.get(cluster, cluster) for cluster in clusters]
    axes.set_xticks(
        range(len(clusters)), tick_labels, fontsize=7, rotation=90 * bool(cluster_names)
    )
    axes.tick_params(length=0, labeltop=True, labelbottom=len(genes) > 25)
    axes.set(xlim=(-1, len(clusters) - 0.4), ylim=(len(genes) - 0.4, -0.6))
    axes.set_title("Cluster", fontsize=9)
    axes.spines[:].set_visible(False)
    legend_x = left + plot_width + 0.25
    colorbar_axes = figure.add_axes(to_figure_box(legend_x, top, 0.12, 1.1))
    colorbar = figure.colorbar(dots, colorbar_axes, label="Mean")
    colorbar.set_ticks([0, 1], labels=["lowest", "highest"], fontsize=7)
    if "detected" in table:
        handles = [
            axes.scatter([], [], _MAX_DOT_AREA * rate, "#777777", linewidths=0, label=f"{rate:.0%}")
            for rate in (0.1, 0.5, 1)
        ]
        anchor = (legend_x - 0.1) / width, 1 - (top + 1.3) / height
        figure.legend(
            handles=handles,
            title="Detected",
            loc="upper left",
            bbox_to_anchor=anchor,
            frameon=False,
            fontsize=7,
        )


def describe_clusters(tables: Tables) -> dict[str, dict[int, str]]:
    if (table := tables.get("markers")) is None:
        return {}
    descriptions = {}
    for cluster, markers in table[table["k"] == tables.k].groupby("cluster"):
        listed = markers[markers["auc"] > 0.5].head(_MAX_LISTED_GENES)
        if listed.empty:
            descriptions[cast(int, cluster)] = "no gene"
            continue
        auc_range = dict.fromkeys(f"{auc:.2f}" for auc in listed["auc"].iloc[[0, -1]])
        names = ", ".join(_get_gene_names(listed))
        descriptions[cast(int, cluster)] = f"{names} (AUC {' to '.join(auc_range)})"
    return {"Markers": descriptions}


PLUGIN = Validator(
    "markers",
    assess,
    MarkerSettings,
    profiles=True,
    check=require_samples,
    memory=estimate_memory,
    describe=describe_clusters,
    figures={"dot_plot": draw_dot_plot},
    title="the ranking of marker genes by AUC",
    summary="The genes that distinguish each cluster of samples or cells from the rest.",
    cite=["Mann and Whitney 1947, Annals of Mathematical Statistics 18:50"],
)

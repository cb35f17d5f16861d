"""Tests which gene sets are over-represented in each cluster."""

import textwrap
from dataclasses import replace
from typing import TYPE_CHECKING, Literal, Self, cast

import numpy as np
import pandas as pd
from pydantic import Field, model_validator

from genekin import kernel
from genekin.plugin import (
    Assessment,
    Axis,
    AxisMetadata,
    BoolArray,
    Fit,
    Floats,
    InputError,
    InputFile,
    IntArray,
    Matrix,
    Study,
    Tables,
    Validator,
    get_figure_option,
    infer_scale,
)
from genekin_plugins.validators.annotation.loading import (
    AnnotationRequest,
    GeneSetSource,
    MatchingSettings,
)
from genekin_plugins.validators.annotation.matching import MatchedAnnotation
from genekin_plugins.validators.expression_bias import measure_expression_levels, weigh_genes
from genekin_plugins.validators.markers import get_clustered_expression, rank_markers

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from scipy.sparse import csr_array

_MAX_TABLE_ROWS, _MAX_LISTED_TERMS = 200_000, 5
_MAX_DRAWN_TERMS, _MAX_DRAWN_CLUSTERS = 36, 18
# Below this AUC, the ranking of markers mostly reflects the genes' detection rates.
_MIN_MARKER_AUC = 0.6


class EnrichmentSettings(MatchingSettings):
    gene_sets: GeneSetSource
    """A GMT or GAF file, SGD's slim mapping, or a table of genes and their sets."""
    ontology: InputFile | None = None
    """An OBO file. Each gene's annotations are propagated to the ancestors of its terms."""
    aspect: Literal["biological_process", "molecular_function", "cellular_component"] | None = None
    """Restricts the terms to one aspect of the Gene Ontology."""
    min_size: int = Field(5, ge=1)
    """The minimum number of background genes in a tested set."""
    max_size: int = Field(500, ge=1)
    """The maximum number of background genes in a tested set."""
    fdr: float = Field(0.05, gt=0, le=1)
    """The maximum q-value at which a set counts as enriched."""
    background: Literal["expressed", "all", "assigned"] = "expressed"
    """The annotated genes to compare with. `expressed` includes those excluded by `select`
    or as flat; `all` is the rows that the method was given; `assigned` is those in a cluster."""
    markers: int = Field(100, ge=1)
    """For clusters of samples or cells: the maximum number of markers that represent each."""

    @model_validator(mode="after")
    def _validate_size_range(self) -> Self:
        if self.min_size > self.max_size:
            raise ValueError(f"min_size ({self.min_size}) exceeds max_size ({self.max_size})")
        return self


def _load_annotation(genes: AxisMetadata, settings: EnrichmentSettings) -> MatchedAnnotation:
    request = AnnotationRequest.from_settings(settings.gene_sets, settings)
    request = replace(request, ontology=settings.ontology, aspect=settings.aspect)
    rows = genes.include_expressed() if settings.background == "expressed" else genes
    return request.match_rows(rows, settings.id_column)


def check_annotation(data: Matrix, settings: EnrichmentSettings, axis: Axis) -> None:
    """Raise if the gene sets do not match the genes."""
    _load_annotation(data.rows if axis == "genes" else data.columns, settings)


def _list_cluster_members(fit: Fit) -> tuple[IntArray, IntArray]:
    """Return the row index and the label of each membership of a gene in a cluster or layer."""
    if not fit.layers:
        return np.arange(len(fit.labels)), fit.labels
    rows = np.concatenate([layer.rows for layer in fit.layers])
    return rows, np.arange(len(fit.layers)).repeat([len(layer.rows) for layer in fit.layers])


def _list_marker_members(
    study: Study, max_count: int
) -> tuple[AxisMetadata, Floats | None, dict[int, tuple[IntArray, IntArray]]]:
    """Return the expressed genes, their means and, by k, each marker's gene index and label."""
    expression = get_clustered_expression(study)
    if infer_scale(expression) == "embedding":
        raise InputError(
            "enrichment requires genes, but the data have only components. Read the expression "
            "matrix instead of `obsm`, or omit `gene_sets`."
        )
    members_by_k = dict.fromkeys(study.fits, (np.empty(0, int), np.empty(0, int)))
    gene_means = None
    for k, scores, _, genes_by_label in rank_markers(study, expression, max_count):
        gene_means = np.fmin.reduce(scores.rest_means)  # without the cluster that it marks
        genes = np.concatenate(list(genes_by_label.values()))
        labels = np.repeat(list(genes_by_label), list(map(len, genes_by_label.values())))
        is_marker = scores.auc[labels, genes] >= _MIN_MARKER_AUC
        members_by_k[k] = genes[is_marker], labels[is_marker]
    return expression.rows, gene_means, members_by_k


def _list_gene_members(
    study: Study,
) -> tuple[AxisMetadata, Floats | None, dict[int, tuple[IntArray, IntArray]]]:
    """Return the genes, the expressed genes' levels and, by k, each member's row and label."""
    genes = study.data.rows
    members_by_k = {k: _list_cluster_members(fit) for k, fit in study.fits.items()}
    member_rows = np.concatenate([rows[labels >= 0] for rows, labels in members_by_k.values()])
    levels = measure_expression_levels(
        study.dataset.expression, genes.retained_indices[member_rows]
    )
    if levels is not None:
        levels = levels[genes.include_expressed().retained_indices]
    return genes, levels, members_by_k


def assess(study: Study, settings: EnrichmentSettings) -> Assessment:
    if has_markers := study.data.axis == "samples":
        genes, row_levels, members_by_k = _list_marker_members(study, settings.markers)
    else:
        genes, row_levels, members_by_k = _list_gene_members(study)
    annotation, scores, tables = _load_annotation(genes, settings), {}, []
    levels = None if row_levels is None else _compute_gene_levels(annotation, row_levels)
    notes = list(annotation.notes)
    matched_fraction = float(np.mean(annotation.genes[: len(genes.retained_indices)] >= 0))
    for k, members in members_by_k.items():
        clusters = _build_membership_matrix(annotation, *members)
        background = (clusters.sum(axis=0) > 0) | (settings.background != "assigned")
        weights = None
        if levels is not None and clusters.nnz:
            weights = weigh_genes(
                clusters[:, background], levels[background], assume_bias=has_markers
            )
        table, tested_count = _test_gene_sets(annotation, clusters, background, weights, settings)
        enriched = table.loc[table["q"] <= settings.fdr]
        scores[k] = {
            "matched": matched_fraction,
            "sets_tested": tested_count,
            "enriched_sets": enriched["term"].nunique(),
            "enriched_clusters": enriched["cluster"].nunique(),
        }
        table.insert(0, "k", k)
        tables.append(table)
        if not tested_count and k:
            notes.append(
                f"no set has {settings.min_size} to {settings.max_size} of the genes. "
                "Change min_size or max_size"
            )
    table = pd.concat(tables, ignore_index=True)
    if len(table) > _MAX_TABLE_ROWS:
        table = table[table["p"] <= max(settings.fdr, 0.05)].reset_index(drop=True)
        notes.append(
            f"the table is long, so it lists only p-values of at most {max(settings.fdr, 0.05):g}"
        )
    return Assessment(scores, {"enrichment": table}, list(dict.fromkeys(notes)))


def _build_membership_matrix(
    annotation: MatchedAnnotation, rows: IntArray, clusters: IntArray
) -> "csr_array":
    """Return the clusters x genes indicator matrix. A gene with several rows counts once."""
    from scipy.sparse import csr_array

    genes = annotation.genes[rows]
    is_member = (clusters >= 0) & (genes >= 0)
    shape = int(clusters.max(initial=0)) + 1, len(annotation.ids)
    return csr_array((is_member[is_member], (clusters[is_member], genes[is_member])), shape).astype(
        np.int32
    )


def _compute_gene_levels(annotation: MatchedAnnotation, row_levels: Floats) -> Floats:
    """Return each annotated gene's expression level: the highest among its rows."""
    genes, levels = annotation.genes[: len(row_levels)], np.full(len(annotation.ids), -np.inf)
    np.fmax.at(levels, genes[genes >= 0], row_levels[: len(genes)][genes >= 0])
    return levels


def _test_gene_sets(
    annotation: MatchedAnnotation,
    clusters: "csr_array",
    background: BoolArray,
    weights: Floats | None,
    settings: EnrichmentSettings,
) -> tuple[pd.DataFrame, int]:
    """Return a table row for each overlapping cluster and set, and the number of tested sets."""
    from scipy.sparse import csr_array

    ones = np.ones(len(annotation.members), np.int32)
    sets = csr_array(
        (ones, annotation.members, annotation.starts), (len(annotation.terms), len(annotation.ids))
    )
    cluster_sizes = clusters.sum(axis=1)
    term_sizes = sets @ background.astype(int)
    background_size = int(background.sum())
    tested_terms = np.flatnonzero(
        (term_sizes >= settings.min_size) & (term_sizes <= settings.max_size)
    )
    overlap_matrix = (sets[tested_terms] @ clusters.T).tocoo()
    term = tested_terms[overlap_matrix.row]
    cluster = overlap_matrix.col.astype(int)
    overlaps = overlap_matrix.data.astype(int)
    null_sizes = term_sizes[term]
    if weights is not None and len(term):
        # The size of a set of average genes that has the same expected overlap.
        weighted_sizes = (sets[:, background] @ weights)[term, cluster]
        weighted_sizes /= weights.mean(axis=0)[cluster]
        max_sizes = background_size - cluster_sizes[cluster] + overlaps
        null_sizes = np.rint(weighted_sizes).astype(int).clip(overlaps, max_sizes)
    p = kernel.compute_hypergeometric_tails(
        overlaps, cluster_sizes[cluster], null_sizes, background_size
    )
    # The pairs that do not overlap were tested too.
    q = kernel.benjamini_hochberg(p, int(np.count_nonzero(cluster_sizes)) * len(tested_terms))
    labels = {"genes": annotation.ids} | (
        {} if annotation.symbols is None else {"symbols": annotation.symbols}
    )
    gene_lists = {column: np.full(len(p), "", object) for column in labels}
    cluster_genes = np.split(clusters.indices, clusters.indptr[1:-1])
    for index in np.flatnonzero(q <= settings.fdr):
        members = annotation.members[
            annotation.starts[term[index]] : annotation.starts[term[index] + 1]
        ]
        members = members[np.isin(members, cluster_genes[cluster[index]])]
        members = members[np.argsort(annotation.ids[members])]
        for column, names in labels.items():
            gene_lists[column][index] = ", ".join(names[members])
    table = {
        "cluster": cluster + 1,
        "term": annotation.terms[term],
        "name": annotation.names[term],
        "overlap": overlaps,
        "cluster_size": cluster_sizes[cluster],
        "term_size": term_sizes[term],
        "background": np.full(len(p), background_size),
        "fold": overlaps * background_size / (cluster_sizes[cluster] * null_sizes),
        "p": p,
        "q": q,
        **gene_lists,
    }
    return pd.DataFrame(table).take(np.lexsort((term, p, cluster))), len(tested_terms)


def draw_terms(tables: Tables, figure: "Figure") -> None:
    """The most enriched gene sets, in up to 18 clusters. Dot size shows the fraction of the
    cluster's annotated genes that are in the set. The table `enrichment` lists all sets.
    """
    table = tables["enrichment"]
    table = table[(table["k"] == tables.k) & (table["genes"] != "")]
    clusters = np.sort(table.sort_values("p")["cluster"].unique()[:_MAX_DRAWN_CLUSTERS])
    clusters = np.array(get_figure_option("clusters", clusters))
    table = table[table["cluster"].isin(clusters)]
    if table.empty:
        return
    top_terms = (
        table.groupby("cluster")
        .head(min(6, max(1, _MAX_DRAWN_TERMS // len(clusters))))
        .drop_duplicates("term")
    )
    dots = table[table["term"].isin(top_terms["term"])]
    cluster_names = get_figure_option("cluster_names", {})
    bottom = 0.55 + 0.066 * max(map(len, cluster_names.values()), default=0)
    height = bottom + 0.65 + 0.19 * max(len(top_terms), 8)
    titles = (
        top_terms["name"].where(top_terms["name"] != "", top_terms["term"]).str.replace("_", " ")
    )
    tick_labels = [
        title if len(title) < 55 else textwrap.wrap(title, 53)[0] + "…" for title in titles
    ]
    # In inches. A character of a label is about 0.07 wide, in capitals.
    margin = min(0.3 + 0.07 * max(map(len, tick_labels)), 3.5)
    width = margin + 4.5
    figure.set_size_inches(width, height)
    axes = figure.add_axes(
        (margin / width, bottom / height, 3.5 / width, 1 - (bottom + 0.15) / height),
        xlabel="Cluster",
    )
    markers = axes.scatter(
        pd.Index(clusters).get_indexer(pd.Index(dots["cluster"])),
        pd.Index(top_terms["term"]).get_indexer(pd.Index(dots["term"])),
        10 + 160 * dots["overlap"] / dots["cluster_size"],
        -np.log10(dots["q"].clip(lower=1e-20)),
        cmap=get_figure_option("colormap", "viridis_r"),
        vmin=0,
        edgecolors="#444444",
        linewidths=0.4,
        zorder=2,
    )
    axes.set_yticks(range(len(top_terms)), tick_labels, fontsize=7.5)
    names = [cluster_names.get(number, number) for number in clusters]
    axes.set_xticks(range(len(clusters)), names, fontsize=7.5, rotation=90 * bool(cluster_names))
    axes.set(xlim=(-0.6, len(clusters) - 0.4), ylim=(len(top_terms) - 0.4, -0.6))
    axes.grid(color="#EEEEEE")
    colorbar_axes = figure.add_axes((1 - 0.8 / width, 1 - 1.6 / height, 0.15 / width, 1.4 / height))
    figure.colorbar(markers, colorbar_axes, label="-log10 q, up to 20").ax.tick_params(labelsize=7)


def describe_clusters(tables: Tables) -> dict[str, dict[int, list[str]]]:
    table, terms = tables["enrichment"], {c + 1: ["none"] for c in range(tables.k)}
    for cluster, cluster_terms in table[(table["k"] == tables.k) & (table["genes"] != "")].groupby(
        "cluster"
    ):
        terms[cast(int, cluster)] = [
            f"{record['name'] or record['term']} ({record['overlap']} genes, q = {record['q']:.1g})"
            for record in cluster_terms.head(_MAX_LISTED_TERMS).to_dict("records")
        ] + [f"and {len(cluster_terms) - _MAX_LISTED_TERMS:,} more"] * (
            len(cluster_terms) > _MAX_LISTED_TERMS
        )
    return {"Enriched": terms}


PLUGIN = Validator(
    "enrichment",
    assess,
    EnrichmentSettings,
    overlapping=True,
    reads_expression=True,
    check=check_annotation,
    describe=describe_clusters,
    figures={"terms": draw_terms},
    title="hypergeometric tests for enriched gene sets, with control of the false discovery rate",
    summary="The gene sets, such as GO terms, over-represented in each cluster or in its markers.",
    cite=["Benjamini and Hochberg 1995, Journal of the Royal Statistical Society B 57:289"],
)

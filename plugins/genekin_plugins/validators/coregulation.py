"""Tests whether the genes of a cluster share transcription factors more often than by chance."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np
from pydantic import Field

from genekin import kernel
from genekin.plugin import (
    Assessment,
    Axis,
    IntArray,
    Layer,
    Matrix,
    Measure,
    Need,
    Study,
    Validator,
    require_memory,
    stop_if_asked,
)
from genekin_plugins.validators.annotation.loading import (
    AnnotationRequest,
    GeneSetSource,
    MatchingSettings,
    require_genes,
)
from genekin_plugins.validators.annotation.matching import MatchedAnnotation

_SHUFFLE_BATCH_SIZE = 200


class BindingSettings(MatchingSettings):
    regulators: GeneSetSource | None = None
    """A table of factors and their targets, or a matrix of p-values of genes by factors."""
    cutoff: float | None = Field(None, gt=0, le=1)
    """The maximum p-value at which a factor binds a gene; by default 0.001."""


class CoregulationSettings(BindingSettings):
    regulators: GeneSetSource
    """A table of factors and their targets, or a matrix of p-values of genes by factors."""
    partitions: int | None = Field(None, ge=2, le=1_000_000)
    """Estimates the null distribution from this many random partitions, such as 1000. By default
    its exact mean and variance are used.
    """


@dataclass(frozen=True)
class Network:
    """A graph in which two genes are linked if they share a transcription factor."""

    annotation: MatchedAnnotation
    links: kernel.Links

    def assign_genes(self, labels: IntArray) -> IntArray:
        """Return each gene's label: the most frequent among its rows, and the lowest on a tie."""
        genes, gene_labels = self.annotation.genes, np.full(len(self.annotation.ids), -1)
        is_scored, k = (genes >= 0) & (labels >= 0), int(labels.max()) + 1
        genes, labels = genes[is_scored], labels[is_scored]
        if np.bincount(genes).max(initial=0) > 1:
            pair_codes, votes = np.unique(genes * k + labels, return_counts=True)
            genes, labels = np.divmod(pair_codes[np.lexsort((pair_codes, -votes))], k)
            genes, first_indices = np.unique(genes, return_index=True)
            labels = labels[first_indices]
        gene_labels[genes] = labels
        return gene_labels

    def compute_scores(
        self, labels: IntArray, shuffle_count: int = 0, rng: np.random.Generator | None = None
    ) -> dict[str, float]:
        """Score the row `labels`. Genes with no factor or no cluster are excluded."""
        gene_labels = self.assign_genes(labels)
        within_degrees, degrees = self.links.count_within_clusters(
            [gene_labels, np.minimum(gene_labels, 0)]
        ).astype(np.int64)
        sizes = np.bincount(gene_labels[gene_labels >= 0])
        linked_count = int(within_degrees.sum()) // 2
        null_counts = None
        if rng is not None:
            null_counts = self._count_shuffled_links(gene_labels, shuffle_count, rng)
        return _summarize_links(linked_count, (sizes - 1).repeat(sizes), degrees, null_counts)

    def compute_layer_scores(
        self, layers: Sequence[Layer], shuffle_count: int, rng: np.random.Generator | None
    ) -> dict[str, float]:
        """Score the pairs that share any layer. Genes with no factor or no layer are excluded."""
        from scipy import sparse

        annotation = self.annotation
        genes = annotation.genes[np.concatenate([layer.rows for layer in layers])]
        labels = np.arange(len(layers)).repeat([len(layer.rows) for layer in layers])
        scored_genes, indices = np.unique(genes[genes >= 0], return_inverse=True)
        in_layer = sparse.csr_array(
            (np.ones(len(indices), bool), (indices, labels[genes >= 0])),
            shape=(len(scored_genes), len(layers)),
        )
        is_bound = sparse.csc_array(
            (np.ones(len(annotation.members), bool), annotation.members, annotation.starts),
            shape=(len(annotation.ids), len(annotation.terms)),
        ).tocsr()[scored_genes]
        require_memory(Need(12 * len(scored_genes) ** 2), "co-regulation of layers")
        is_paired, is_linked = ((sets @ sets.T).toarray() for sets in (in_layer, is_bound))
        for pairs in is_paired, is_linked:
            np.fill_diagonal(pairs, False)
        null_counts = None
        if rng is not None:
            first, second = np.nonzero(np.triu(is_paired))
            null_counts = np.empty(shuffle_count, int)
            for index in range(shuffle_count):
                stop_if_asked()
                order = rng.permutation(len(scored_genes))
                null_counts[index] = is_linked[order[first], order[second]].sum()
        linked_count = int((is_paired & is_linked).sum()) // 2
        return _summarize_links(
            linked_count, is_paired.sum(axis=1), is_linked.sum(axis=1), null_counts
        )

    def _count_shuffled_links(
        self, gene_labels: IntArray, shuffle_count: int, rng: np.random.Generator
    ) -> IntArray:
        counts = []
        for start in range(0, shuffle_count, _SHUFFLE_BATCH_SIZE):
            labellings = np.tile(gene_labels, (min(_SHUFFLE_BATCH_SIZE, shuffle_count - start), 1))
            labellings[:, gene_labels >= 0] = rng.permuted(labellings[:, gene_labels >= 0], axis=1)
            counts.append(self.links.count_within_clusters(labellings).sum(axis=1) // 2)
        return np.concatenate(counts)


def _summarize_links(
    linked_count: int, pair_degrees: IntArray, link_degrees: IntArray, null_counts: IntArray | None
) -> dict[str, float]:
    """Compare `linked_count` with `null_counts` or, if that is `None`, with the exact moments."""
    pair_count, permutation_scores = int(pair_degrees.sum()) // 2, {}
    if null_counts is None:
        mean, variance = _compute_null_moments(pair_degrees, link_degrees)
    else:
        mean, variance = float(null_counts.mean()), float(null_counts.var(ddof=1))
        permutation_scores = {
            "p": (1 + (null_counts >= linked_count).sum()) / (1 + len(null_counts))
        }
    return {
        "z": (linked_count - mean) / math.sqrt(variance) if variance else math.nan,
        "true_positive_rate": linked_count / pair_count if pair_count else math.nan,
        "chance_rate": mean / pair_count if pair_count else math.nan,
        "linked_pairs": linked_count,
        "pairs": pair_count,
        **permutation_scores,
    }


def _compute_null_moments(pair_degrees: IntArray, link_degrees: IntArray) -> tuple[float, float]:
    """Return the mean and variance of the linked pair count, over all permutations of the genes.

    The degrees are those of two graphs: of the co-clustered pairs, with one degree for each scored
    gene, and of the links. The terms nearly cancel, so they are computed as exact fractions.
    """
    mean, adjacent_term, disjoint_term = (
        Fraction(
            symmetry_count * pair_tuples * link_tuples, math.perm(len(pair_degrees), size) or 1
        )
        for symmetry_count, size, pair_tuples, link_tuples in zip(
            (2, 1, 4),
            (2, 3, 4),
            _count_edge_pairs(pair_degrees),
            _count_edge_pairs(link_degrees),
            strict=True,
        )
    )
    return float(mean), float(mean + adjacent_term + disjoint_term - mean**2)


def _count_edge_pairs(degrees: IntArray) -> tuple[int, int, int]:
    """Count a graph's ordered pairs of edges that are identical, adjacent and disjoint."""
    edge_count, adjacent_count = int(degrees.sum()) // 2, int((degrees * (degrees - 1)).sum())
    return edge_count, adjacent_count, edge_count * (edge_count - 1) - adjacent_count


@functools.lru_cache(1)
def _build_network(annotation: MatchedAnnotation) -> Network:
    factors = np.arange(len(annotation.terms)).repeat(np.diff(annotation.starts))
    return Network(annotation, kernel.Links(annotation.members, factors, len(annotation.ids)))


def load_network(data: Matrix, settings: BindingSettings, axis: Axis = "genes") -> Network:
    require_genes(axis, "co-regulation")
    assert settings.regulators is not None
    request = replace(
        AnnotationRequest.from_settings(settings.regulators, settings),
        has_p_values=True,
        cutoff=settings.cutoff,
    )
    return _build_network(request.match_rows(data.rows, settings.id_column))


def assess(study: Study, settings: CoregulationSettings) -> Assessment:
    network, shuffle_count = load_network(study.data, settings), settings.partitions or 0
    scores = {}
    for k, fit in study.fits.items():
        rng = study.rng("coregulation", k) if shuffle_count else None
        scores[k] = (
            network.compute_layer_scores(fit.layers, shuffle_count, rng)
            if fit.layers
            else network.compute_scores(fit.labels, shuffle_count, rng)
        ) | {"matched": network.annotation.matched_fraction}
    notes = list(network.annotation.notes)
    if any(math.isnan(k_scores["z"]) for k_scores in scores.values()):
        notes.append("z is undefined where all label permutations have the same linked pair count")
    return Assessment(scores, notes=notes)


PLUGIN = Validator(
    "coregulation",
    assess,
    CoregulationSettings,
    overlapping=True,
    check=load_network,
    measures=[Measure("z", "highest", "co-regulation z", "It is a score, not a p-value.")],
    title="shared transcription factors",
    summary="How many more pairs within clusters share a transcription factor than by chance.",
    cite=["Yeung, Medvedovic and Bumgarner 2004, Genome Biology 5:R48"],
)

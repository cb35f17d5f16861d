"""Fit gene and sample effects, plus clusters of genes, of samples or of both."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd
from pydantic import Field

from genekin import kernel
from genekin.plugin import (
    Algorithm,
    Fit,
    Floats,
    IntArray,
    Matrix,
    Tables,
    in_order,
    truncate_label,
)
from genekin_plugins.algorithms.additive import AXIS_NOUNS, CanonicalMatrix, check_two_way_shape
from genekin_plugins.algorithms.mcmc import (
    PartitionSamplerSettings,
    Posterior,
    compute_draw_memberships,
    draw_trace,
)
from genekin_plugins.algorithms.merging.blocks import merge_gene_clusters
from genekin_plugins.algorithms.noise_weights import center_matrix
from genekin_plugins.algorithms.two_way_noise import dither_constant_genes, estimate_noise

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Form = Literal["gene", "sample", "sum", "block"]

_MAX_PAIRWISE_COLUMNS, _MAX_TICK_LABELS = 1000, 64


class TwoWay(PartitionSamplerSettings):
    form: Form = "block"
    """The cluster effects: one profile per gene cluster (`gene`), one per sample cluster
    (`sample`), their `sum`, or one value per `block`."""
    sweeps: int = Field(200, ge=8)
    """The number of sweeps per chain. A sweep updates every gene and sample once."""
    proposals: int = Field(10, ge=0, le=10_000)
    """The number of split-merge proposals per sweep, for each of the two axes."""
    adapt: bool = True
    """Estimates the scale of the effects. Otherwise their prior has the weight of one
    observation."""
    variances: Literal["separate", "common"] = "separate"
    """The noise variance: `separate` for each gene and sample, or `common` to all, as published."""
    merge: bool = True
    """Without k, merges the clusters that divide one group whose effects vary continuously."""


def build_scale_grid(
    form: Form, shape: tuple[int, ...], *, adapt: bool
) -> list[tuple[float, float, float]]:
    """Return the grid of Zellner's g for the gene, sample and block terms."""
    gene_count, sample_count = shape
    base_scales = {
        "gene": (gene_count, 0, 0),
        "sample": (0, sample_count, 0),
        "sum": (gene_count, sample_count, gene_count * sample_count),
        "block": (0, 0, gene_count * sample_count),
    }[form]
    powers = range(-4, 13) if adapt else [0]
    grids = [sorted({g and max(1, g * 2.0**power) for power in powers}) for g in base_scales]
    return [(a, b, c) for a, b, c in itertools.product(*grids) if form != "sum" or c >= max(a, b)]


def fit(
    data: Matrix,
    settings: TwoWay,
    ks: Sequence[int | None],
    rng_for: Callable[[None], np.random.Generator],
) -> list[Fit]:
    matrix = CanonicalMatrix.from_matrix(data)
    axis, shape = matrix.row_axis, matrix.values.shape
    labels = [np.zeros(size, int) for size in shape]
    if matrix.is_additive:
        no_interaction = kernel.Interaction(np.zeros(shape), 0, 0)
        single_cluster = Fit(labels[0], memberships=np.ones((len(data.values), 1)))
        return [_build_fit(matrix, settings.form, labels, no_interaction, single_cluster)] * len(ks)

    grid = build_scale_grid(settings.form, shape, adapt=settings.adapt)
    schedule = settings.build_schedule(rng_for(None))
    values = matrix.residuals
    weights: list[IntArray] = [np.ones(size, np.int32) for size in shape]
    if settings.variances == "separate":
        values, weights = estimate_noise(
            dither_constant_genes(matrix, schedule.seed), grid, schedule
        )
    model = kernel.TwoWayModel(values, grid, *weights)
    chains = model.sample_chains(schedule)
    best_chain = int(chains[0].best_log_posteriors.argmax())
    # A chain may never visit the single-cluster state, even if it is the posterior mode.
    if chains[0].best_log_posteriors[best_chain] > _compute_log_prior(
        labels, settings.concentration
    ):
        labels = [axis_chains.best_labels[best_chain] for axis_chains in chains]
    if settings.form == "block" and not all(axis_labels.any() for axis_labels in labels):
        labels = [axis_labels * 0 for axis_labels in labels]

    is_clustered = settings.form != "sample", settings.form != "gene"
    posterior = Posterior(data, matrix.indices[axis], chains[axis], schedule.retained_sweeps)
    column_traces = {f"{AXIS_NOUNS[1 - axis]}_clusters": chains[1 - axis].clusters}
    base_fit = posterior.build_base_fit({}, **(column_traces if is_clustered[1 - axis] else {}))
    if is_clustered[1 - axis] and shape[1 - axis] <= _MAX_PAIRWISE_COLUMNS:
        order = np.argsort(matrix.indices[1 - axis])
        names = data.columns.ids[matrix.indices[1 - axis][order]]
        pairs = {"first": names.repeat(len(names)), "second": np.tile(names, len(names))}
        probabilities = chains[1 - axis].draws.pairwise(order).ravel()
        tables = {
            **base_fit.tables,
            "column_pairs": pd.DataFrame({**pairs, "probability": probabilities}),
        }
        base_fit = replace(base_fit, tables=tables)

    row_labels, fits = labels[axis], []
    get_tree = cache(
        lambda: _build_ward_tree(model.estimate_interaction(*labels).values, row_labels, axis)
    )
    for k in ks:
        labels_at_k = kernel.cut_tree(get_tree(), k) if k and k <= row_labels.max() else row_labels
        label_pair = [labels_at_k, labels[1]] if axis == 0 else [labels[0], labels_at_k]
        notes: list[str] = []
        if settings.merge and not k:
            label_pair, notes = _merge_blocks(model, values, weights[1], labels, settings)
            labels_at_k = label_pair[axis]
        memberships = compute_draw_memberships(chains[axis], labels_at_k)
        estimate = _remove_weights(model.estimate_interaction(*label_pair), weights)
        fit_at_k = _build_fit(
            matrix,
            settings.form,
            label_pair,
            estimate,
            replace(base_fit, notes=[*base_fit.notes, *notes]),
        )
        first_indices = matrix.indices[axis][np.unique(labels_at_k, return_index=True)[1]]
        order = np.argsort(fit_at_k.labels[first_indices])
        fits.append(replace(fit_at_k, memberships=posterior.restore_order(memberships[:, order])))
    return fits if is_clustered[axis] else [replace(fit, posterior=None) for fit in fits]


def _merge_blocks(
    model: kernel.TwoWayModel,
    residuals: Floats,
    sample_weights: IntArray,
    labels: list[IntArray],
    settings: TwoWay,
) -> tuple[list[IntArray], list[str]]:
    """Return the gene and sample labels after merging, and a warning if genes are a continuum."""
    has_block_form = settings.form == "block"
    genes, notes = merge_gene_clusters(
        residuals, sample_weights, labels[0], labels[1] if has_block_form else None
    )
    if not has_block_form or genes.max() == labels[0].max():
        return [genes, labels[1]], notes
    # A program that divided the samples averages out over a whole group of genes.
    tree = _build_ward_tree(model.estimate_interaction(genes, labels[1]).values, labels[1], 1)
    candidates = [[genes, kernel.cut_tree(tree, k)] for k in range(2, labels[1].max() + 2)]
    log_posteriors = [
        model.estimate_interaction(*pair).log_likelihood
        + _compute_log_prior(pair, settings.concentration)
        for pair in candidates
    ]
    return candidates[int(np.argmax(log_posteriors))], notes


def _remove_weights(estimate: kernel.Interaction, weights: list[IntArray]) -> kernel.Interaction:
    """Return `estimate` with the mean variance, and unweighted gene and sample means of 0."""
    return estimate._replace(
        values=center_matrix(estimate.values),
        variance=estimate.variance * float(np.mean(1 / weights[0]) * np.mean(1 / weights[1])),
    )


def _compute_log_prior(labels: Sequence[IntArray], concentration: float) -> float:
    from scipy.special import gammaln

    return float(
        sum(
            (np.log(concentration) + gammaln(np.bincount(axis_labels))).sum()
            for axis_labels in labels
        )
    )


def _build_ward_tree(interaction: Floats, labels: IntArray, axis: int) -> Floats:
    """Build a Ward tree of the rows, each replaced by its cluster's profile."""
    profiles = kernel.compute_cluster_means(interaction.T if axis else interaction, labels)
    # The QR factor preserves the distances, with at most one column per cluster.
    compact = np.transpose(np.linalg.qr(profiles.T, mode="r"))
    return kernel.Distances.between(compact[labels], "euclidean").build_linkage("ward")


def _build_fit(
    matrix: CanonicalMatrix,
    form: Form,
    labels: list[IntArray],
    estimate: kernel.Interaction,
    base_fit: Fit,
) -> Fit:
    """Complete `base_fit` with the final labels and the effects in the data's units."""
    data, axis = matrix.data, matrix.row_axis
    transposed = Matrix(data.values.T, data.columns, data.rows)
    final_labels = [
        in_order(
            matrix.restore_order(index, axis_labels, -1), data if index == axis else transposed
        )
        for index, axis_labels in enumerate(labels)
    ]
    labels = [
        axis_labels[indices]
        for axis_labels, indices in zip(final_labels, matrix.indices, strict=True)
    ]
    mean, tables = matrix.summarise_background(
        kernel.Plaid.fit_background(matrix.values - estimate.values).effects[0]
    )
    interaction = estimate.values * matrix.scale
    by_genes, by_samples = (
        kernel.compute_cluster_means(interaction, labels[0]),
        kernel.compute_cluster_means(interaction.T, labels[1]),
    )
    blocks = kernel.compute_cluster_means(by_samples.T, labels[0])
    parts = by_genes - blocks[:, labels[1]], by_samples - blocks.T[:, labels[0]]
    for index, (noun, part) in enumerate(zip(AXIS_NOUNS, parts, strict=True)):
        if form in (noun, "sum"):
            columns = {f"{noun}_cluster_{c}": effects for c, effects in enumerate(part, 1)}
            tables[f"{noun}_cluster_effects"] = matrix.build_table(1 - index, columns)
    if form in ("block", "sum"):
        genes, samples = np.indices(blocks.shape).reshape(2, -1) + 1
        block_columns = {"gene_cluster": genes, "sample_cluster": samples, "effect": blocks.ravel()}
        tables["block_effects"] = pd.DataFrame(block_columns)
    scores = {"log_bayes_factor": estimate.log_likelihood}
    return replace(
        base_fit,
        labels=final_labels[axis],
        k=int(final_labels[axis].max()) + 1,
        ordered=True,
        relative=True,
        column_labels=final_labels[1 - axis],
        scores={**base_fit.scores, **scores, "noise_sd": estimate.variance**0.5 * matrix.scale},
        details={
            **base_fit.details,
            "grand_mean": mean,
            **{
                f"{noun}_clusters": int(axis_labels.max()) + 1
                for noun, axis_labels in zip(AXIS_NOUNS, labels, strict=True)
            },
        },
        tables={**base_fit.tables, **tables},
        notes=[*matrix.notes, *base_fit.notes],
    )


def draw_pairs(tables: Tables, figure: "Figure") -> None:
    """The probability that two of the heat map's columns are in one cluster."""
    if "column_pairs" not in tables:
        return
    column_count = round(len(tables["column_pairs"]) ** 0.5)
    probabilities = (
        tables["column_pairs"]["probability"].to_numpy().reshape(column_count, column_count)
    )
    order = kernel.get_leaf_order(
        kernel.Distances.between(probabilities, "manhattan").build_linkage("average")
    )
    figure.set_size_inches(7, 6.2)
    axes = figure.add_axes((0.17, 0.17, 0.7, 0.8), xticks=[], yticks=[], frame_on=False)
    image = axes.imshow(probabilities[np.ix_(order, order)], "Blues", vmin=0, vmax=1, aspect="auto")
    figure.colorbar(image, figure.add_axes((0.89, 0.62, 0.02, 0.35)), label="Probability")
    if column_count <= _MAX_TICK_LABELS:
        symbols = dict(zip(tables.data.columns.ids, tables.data.columns.display_names, strict=True))
        ids = tables["column_pairs"]["second"].iloc[order]
        names = [truncate_label(symbols.get(name, name), 20) for name in ids]
        axes.set_xticks(range(column_count), names, rotation=90)
        axes.set_yticks(range(column_count), names)
        axes.tick_params(length=0, labelsize=6)


PLUGIN = Algorithm(
    "two_way",
    fit,
    TwoWay,
    k="optional",
    every_k=True,
    missing=True,
    check=check_two_way_shape,
    diagnostic_tables=("trace", "chains", "column_pairs"),
    figures={"trace": draw_trace, "column_pairs": draw_pairs},
    memory=lambda data, settings, _: settings.estimate_memory(data, 14),
    soft=True,
    title="a Bayesian two-way mixture",
    summary="Clusters genes and samples jointly, after removing their means, and finds how many.",
    cite=["Ambler and Green 2003, Bayesian two-way clustering for gene expression data"],
)

"""Tests eigengenes, or clusters of samples, against the columns of the sample sheet."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from pydantic import Field

from genekin import kernel
from genekin.plugin import (
    MISSING_VALUE_COLOR,
    Assessment,
    Axis,
    AxisMetadata,
    ClusterDescriptions,
    Dataset,
    Fit,
    Floats,
    InputError,
    Matrix,
    Need,
    Settings,
    Study,
    Tables,
    Validator,
    format_list,
    format_unknown_name,
    get_figure_option,
    truncate_label,
)
from genekin_plugins.validators.modules.association import (
    UntestableTraitError,
    compute_associations,
)
from genekin_plugins.validators.modules.circularity import SelectingDesign
from genekin_plugins.validators.modules.members import (
    concatenate_tables,
    get_selected_rows,
    list_members,
)
from genekin_plugins.validators.modules.sample_design import (
    build_blocks,
    get_sample_metadata,
    has_cells,
    restore_samples,
)
from genekin_plugins.validators.modules.sheet_columns import Trait, parse_traits

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_DRAWN_CLUSTERS, _MAX_DRAWN_TRAITS, _MAX_LISTED_TRAITS = 40, 20, 4
_COLUMNS = [
    *("k", "cluster", "trait", "type", "comparison", "samples", "units", "correlation"),
    *("highest", "r_squared", "f", "p", "q", "significant", "circular"),
]


class TraitSettings(Settings):
    columns: tuple[str, ...] | None = None
    """The columns of the sample sheet to test. By default all but those that normalization adds."""
    fdr: float = Field(0.05, gt=0, le=1)
    """The false discovery rate at which an association is significant."""
    cells: bool | None = None
    """Whether the samples are single cells, which are not independent replicates. By default the
    values decide, as in `genekin auto`."""


def assess_traits(study: Study, settings: TraitSettings) -> Assessment:
    are_genes = study.data.axis == "genes"
    dataset = restore_samples(study.dataset) if are_genes else study.dataset
    samples = get_sample_metadata(dataset)
    are_cells = has_cells(dataset) if settings.cells is None else settings.cells
    blocks = build_blocks(samples, are_cells=are_cells)
    traits, skipped = _select_traits(samples, settings)
    design = SelectingDesign.from_study(study, samples)
    related_names = [t.name for t in traits if design and design.is_related_to(t, blocks)]
    parts, scores = [], {}
    for k, fit in study.fits.items():
        responses = _compute_responses(study.data, fit, dataset)
        trait_tables = []
        for trait in traits if responses.size else []:
            try:
                table = compute_associations(responses, trait, blocks, are_indicators=not are_genes)
            except UntestableTraitError as error:
                skipped[trait.name] = str(error)
                continue
            table["unbiased_p"] = table["p"]
            if design and trait.name in related_names:
                p = design.test_within_groups(
                    responses, trait, blocks, are_indicators=not are_genes
                )
                table["unbiased_p"] = np.maximum(table["p"], p.reindex(table["cluster"]).to_numpy())
            trait_tables.append(table.assign(k=k, trait=trait.name, type=trait.kind))
        scores[k] = {"trait_associations": 0.0}
        if trait_tables:
            parts.append(table := _adjust_p_values(trait_tables, related_names, settings.fdr))
            scores[k]["trait_associations"] = (table["significant"] & ~table["circular"]).sum()
    table = concatenate_tables(parts, _COLUMNS)
    notes = _list_notes(table, skipped, samples, are_cells)
    if are_genes and "subtract_control" in _get_step_names(study.dataset) - _get_step_names(
        dataset
    ):
        notes.append(
            "tested the genes' expression, so a sign can be opposite to that of their differences "
            "from the control"
        )
    return Assessment(scores, {"traits": table}, notes)


def _get_step_names(dataset: Dataset) -> set[str]:
    return {step.name for step in dataset.steps}


def _select_traits(
    samples: AxisMetadata, settings: TraitSettings
) -> tuple[list[Trait], dict[str, str]]:
    traits, skipped = parse_traits(samples)
    if settings.columns is None:
        return [trait for trait in traits if not _is_normalization(trait, samples)], skipped
    traits = [trait for trait in traits if trait.name in settings.columns]
    untested = [name for name in settings.columns if all(name != trait.name for trait in traits)]
    reason = "varies among merged replicates, or is not in the sheet"
    return traits, {name: skipped.get(name, reason) for name in untested}


def _is_normalization(trait: Trait, samples: AxisMetadata) -> bool:
    """Return whether `trait` is the column of size factors or offsets that a step added."""
    estimates = samples.get(trait.name.removeprefix("estimated_"))
    return (
        trait.name.removeprefix("estimated_") in ("size_factor", "offset")
        and estimates is not None
        and np.allclose(trait.values, estimates)
    )


def _compute_responses(data: Matrix, fit: Fit, dataset: Dataset) -> Floats:
    """Return the eigengenes, or the cluster indicators, with a row for each sample of `dataset`."""
    metadata = dataset.rows if data.axis == "genes" else dataset.columns
    indices = pd.Index(metadata.retained_indices).get_indexer(pd.Index(data.rows.retained_indices))
    modules = [indices[rows][indices[rows] >= 0] for rows in list_members(fit)]
    if data.axis == "genes":
        return kernel.compute_eigengenes(dataset.values, modules).profiles.T
    indicators = np.full((dataset.shape[1], len(modules)), np.nan)
    indicators[indices if fit.layers else indices[fit.labels >= 0]] = 0
    for label, members in enumerate(modules):
        indicators[members, label] = 1
    return indicators


def _adjust_p_values(
    trait_tables: list[pd.DataFrame], related_names: list[str], fdr: float
) -> pd.DataFrame:
    """Adjust the circular tests separately, so that they do not relax the others' threshold.

    A test of a trait in `related_names` is circular unless its `unbiased_p` is significant.
    """
    table = pd.concat(trait_tables).sort_values("cluster", kind="stable", ignore_index=True)
    p, q = table.pop("unbiased_p").to_numpy(copy=True), np.full(len(table), np.nan)
    q[~np.isnan(p)] = kernel.benjamini_hochberg(p[~np.isnan(p)])
    circular = table["trait"].isin(related_names).to_numpy() & ~(q <= fdr)
    p[circular] = table["p"][circular]
    family = circular & ~np.isnan(p)
    q[family] = kernel.benjamini_hochberg(p[family])
    return table.assign(p=p, q=q, significant=q <= fdr, circular=circular)


def _list_notes(
    table: pd.DataFrame, skipped: dict[str, str], samples: AxisMetadata, are_cells: bool
) -> list[str]:
    notes = []
    if samples.table is None or samples.table.empty:
        notes.append("the sample sheet has no column to test. Give one with the option `samples`")
    elif "group" in samples.fields:
        notes.append("tested the means of replicates, and only columns that are constant in them")
    if skipped:
        reasons = (f"{name} ({reason})" for name, reason in skipped.items())
        notes.append(f"did not test {format_list(reasons, 12)}")
    if names := table.loc[table["circular"].astype(bool), "trait"].unique().tolist():
        notes.append(
            f"the genes were selected or grouped by {format_list(names)}, or by a correlated "
            "factor, so the associations marked circular have p-values that are too small"
        )
    if are_cells and (names := table.loc[table["comparison"] == "none", "trait"].unique().tolist()):
        notes.append(
            f"cells are not independent replicates, so {format_list(names)}: effect sizes only, "
            "without p-values. Name the column of donors in `subject` to test factors across "
            "them, or set `cells: false` if the samples are independent"
        )
    return notes


def check_columns(data: Matrix, settings: TraitSettings, axis: Axis) -> None:
    samples = data.columns if axis == "genes" else data.rows
    if "group" in samples.fields:
        return  # Merging drops the columns that vary among replicates, which may still be tested.
    headings = [] if samples.table is None else [str(heading) for heading in samples.table.columns]
    for name in settings.columns or ():
        if name not in headings:
            raise InputError(f"columns: {format_unknown_name('sheet column', name, headings)}")


def describe_associations(tables: Tables) -> ClusterDescriptions:
    table, entries = get_selected_rows(tables, "traits"), dict[int, list[str]]()
    table = table[table["significant"].astype(bool)].sort_values("p", kind="stable")
    for row in table.groupby("cluster").head(_MAX_LISTED_TRAITS).to_dict("records"):
        is_factor = row["type"] == "factor"
        effect = f"highest in {row['highest']}" if is_factor else f"r = {row['correlation']:.2f}"
        evidence = "circular" if row["circular"] else f"q = {row['q']:.1g}"
        entries.setdefault(row["cluster"], []).append(f"{row['trait']} ({effect}, {evidence})")
    return {"Associated with": entries}


def _format_trait_label(rows: pd.DataFrame, name: str) -> str:
    """Return the trait's name and, for a factor, the meaning of the sign."""
    if not (rows["type"] == "factor").any():
        return truncate_label(name, 26)
    suffix = "unsigned"
    if len(signed := rows.dropna(subset="correlation").sort_values("correlation")):
        row = signed.iloc[-1]
        suffix = (
            f"{truncate_label(str(row['highest']), 10)} {'+' if row['correlation'] > 0 else '-'}"
        )
    return f"{truncate_label(name, 23 - len(suffix))} ({suffix})"


def draw_associations(tables: Tables, figure: "Figure") -> None:
    """The correlation of each cluster with each column of the sample sheet. A factor of two levels
    is labeled with the level that the sign refers to. For more levels it is the multiple
    correlation, which has no sign. A dot marks a significant association, and a cross one that is
    circular. The strongest 40 clusters and 20 columns are shown."""
    table = get_selected_rows(tables, "traits")
    if table.empty:
        return
    strongest = table.sort_values("r_squared", ascending=False, kind="stable")
    clusters = pd.Index(np.sort(strongest["cluster"].unique()[:_MAX_DRAWN_CLUSTERS]))
    clusters = pd.Index(get_figure_option("clusters", clusters))
    names = pd.Index(table["trait"].unique())
    names = names[names.isin(strongest["trait"].unique()[:_MAX_DRAWN_TRAITS])]
    table = table[table["cluster"].isin(clusters) & table["trait"].isin(names)]
    x, y = (
        clusters.get_indexer(pd.Index(table["cluster"])),
        names.get_indexer(pd.Index(table["trait"])),
    )
    grid = np.full((len(names), len(clusters)), np.nan)
    grid[y, x] = table["correlation"].astype(float).fillna(table["r_squared"] ** 0.5)
    cluster_names = get_figure_option("cluster_names", {})
    bottom = 0.55 + 0.062 * max(map(len, cluster_names.values()), default=0)
    grid_width, grid_height = min(0.45 * len(clusters), 5.6), 0.25 * max(len(names), 5)
    width, height = grid_width + 2.6, bottom + grid_height + 0.15
    figure.set_size_inches(width, height)
    axes = figure.add_axes((1.7 / width, bottom / height, grid_width / width, grid_height / height))
    low, high = get_figure_option("limits", (-1, 1))
    image = axes.imshow(
        grid,
        get_figure_option("colormap", "RdBu_r"),
        vmin=low,
        vmax=high,
        aspect="auto",
        interpolation="nearest",
    )
    image.cmap = image.cmap.with_extremes(bad=MISSING_VALUE_COLOR)
    for marker, circular in ("o", False), ("X", True):
        mask = (table["significant"] & (table["circular"] == circular)).to_numpy(bool)
        axes.scatter(x[mask], y[mask], 26, "black", marker=marker, edgecolors="white", lw=0.5)
    tick_labels = [cluster_names.get(number, str(number)) for number in clusters]
    axes.set_xticks(
        range(len(clusters)), tick_labels, fontsize=7, rotation=90 * bool(cluster_names)
    )
    trait_labels = [_format_trait_label(table[table["trait"] == name], str(name)) for name in names]
    axes.set_yticks(range(len(names)), trait_labels, fontsize=8)
    axes.set_xlabel("Cluster")
    colorbar_axes = figure.add_axes(
        (1 - 0.75 / width, 1 - 1.4 / height, 0.12 / width, 1.25 / height)
    )
    figure.colorbar(image, colorbar_axes).ax.tick_params(labelsize=7)


PLUGIN = Validator(
    "traits",
    assess_traits,
    TraitSettings,
    overlapping=True,
    check=check_columns,
    memory=lambda data, _, ks: Need(
        48 * data.shape[0] * (data.shape[1] if data.axis == "genes" else 20 + max(ks, default=1))
    ),
    describe=describe_associations,
    figures={"associations": draw_associations},
    title="linear models on sample traits, with control of the false discovery rate",
    summary="Tests eigengenes, or clusters of samples, against the columns of the sample sheet.",
    cite=["Benjamini and Hochberg 1995, Journal of the Royal Statistical Society B 57:289"],
)

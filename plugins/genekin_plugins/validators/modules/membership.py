"""Computes each module's eigengene, each gene's membership (kME), and the hub genes."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from pydantic import Field

from genekin import kernel
from genekin.plugin import (
    MISSING_VALUE_COLOR,
    Assessment,
    Axis,
    ClusterDescriptions,
    Floats,
    IntArray,
    Matrix,
    Need,
    Settings,
    Study,
    Tables,
    Validator,
    get_figure_option,
    run_all,
    truncate_label,
)
from genekin_plugins.validators.annotation.loading import require_genes
from genekin_plugins.validators.modules.members import (
    concatenate_tables,
    get_selected_rows,
    list_members,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_DRAWN_MODULES, _MAX_LABELLED_SAMPLES = 60, 40
_MEMBER_COLUMNS = [
    "k",
    "cluster",
    "id",
    "membership",
    "rank",
    "hub",
    "nearest",
    "nearest_membership",
]
_EIGENGENE_COLUMNS = ["k", "cluster", "sample", "eigengene", "explained_variance"]


class ModuleSettings(Settings):
    hubs: int = Field(10, ge=1)
    """The number of hub genes of each module: those with the highest membership."""
    all_memberships: bool = False
    """Whether to add the table `memberships`, with every gene's correlation with every
    eigengene."""


def assess_modules(study: Study, settings: ModuleSettings) -> Assessment:
    data = study.data
    # Code-point order, as a sort key that is cheaper than the strings.
    id_ranks = np.unique(data.rows.ids.astype(str), return_inverse=True)[1]
    unit_rows = kernel.normalize_rows(data.values, centre=True)

    def assess_k(k: int) -> tuple[float, dict[str, pd.DataFrame]]:
        modules = list_members(study.fits[k])
        return _assess_partition(data, unit_rows, k, modules, id_ranks, settings)

    results = dict(
        zip(study.fits, run_all(assess_k, list(study.fits), "modules", most=2), strict=True)
    )
    scores = {k: {"explained_variance": score} for k, (score, _) in results.items()}
    columns_by_table = {"modules": _MEMBER_COLUMNS, "eigengenes": _EIGENGENE_COLUMNS}
    if settings.all_memberships:
        columns_by_table["memberships"] = _MEMBER_COLUMNS[:4]
    tables = {
        name: concatenate_tables([parts[name] for _, parts in results.values() if parts], columns)
        for name, columns in columns_by_table.items()
    }
    notes = ["membership is undefined with fewer than 3 samples"] * (data.shape[1] < 3)
    return Assessment(scores, tables, notes)


def _assess_partition(
    data: Matrix,
    unit_rows: Floats,
    k: int,
    modules: list[IntArray],
    id_ranks: IntArray,
    settings: ModuleSettings,
) -> tuple[float, dict[str, pd.DataFrame]]:
    """Return the mean explained variance of `modules`, and their rows of each table."""
    if not modules:
        return np.nan, {}
    profiles, explained_variance = kernel.compute_eigengenes(unit_rows, modules, is_normalized=True)
    defined_variance = explained_variance[~np.isnan(explained_variance)]
    memberships = kernel.correlate_rows(unit_rows, profiles, is_normalized=True)
    clusters = np.arange(1, len(modules) + 1)
    eigengene_columns = {
        "k": k,
        "cluster": clusters.repeat(data.shape[1]),
        "sample": np.tile(data.columns.ids, len(modules)),
        "eigengene": profiles.ravel(),
        "explained_variance": explained_variance.repeat(data.shape[1]),
    }
    tables = {
        "modules": _build_member_table(data, modules, memberships, id_ranks, settings).assign(k=k),
        "eigengenes": pd.DataFrame(eigengene_columns),
    }
    if settings.all_memberships:
        membership_columns = {
            "k": k,
            "cluster": clusters.repeat(data.shape[0]),
            "id": np.tile(data.rows.ids, len(modules)),
            "membership": memberships.T.ravel(),
        }
        tables["memberships"] = pd.DataFrame(membership_columns)
    return defined_variance.mean() if len(defined_variance) else np.nan, tables


def _build_member_table(
    data: Matrix,
    modules: list[IntArray],
    memberships: Floats,
    id_ranks: IntArray,
    settings: ModuleSettings,
) -> pd.DataFrame:
    """Return a row for each gene of each module, by descending membership."""
    sizes = np.array([len(rows) for rows in modules])
    rows, labels = np.concatenate(modules), np.arange(len(modules)).repeat(sizes)
    # Rounded, so that the ids break the ties between proportional genes.
    sort_keys = id_ranks[rows], -memberships[rows, labels].round(12), labels
    rows = rows[np.lexsort(sort_keys)]
    entries = np.arange(len(rows))
    assigned_memberships = memberships[rows, labels]
    ranks = entries - (sizes.cumsum() - sizes)[labels] + 1
    others = np.fmax(memberships[rows], -np.inf)  # replaces NaN
    others[entries, labels] = -np.inf
    nearest = others.argmax(axis=1)
    has_nearest = np.isfinite(nearest_memberships := others[entries, nearest])
    return pd.DataFrame(
        {
            "cluster": labels + 1,
            "id": data.rows.ids[rows],
            "membership": assigned_memberships,
            "rank": ranks,
            "hub": (ranks <= settings.hubs) & (assigned_memberships > 0),
            "nearest": np.where(has_nearest, nearest + 1, 0),
            "nearest_membership": np.where(has_nearest, nearest_memberships, np.nan),
        }
    )


def _list_hubs(tables: Tables) -> dict[int, list[str]]:
    """Return the display names of each module's hubs."""
    names = dict(zip(tables.data.rows.ids, tables.data.rows.display_names, strict=True))
    members, hubs = get_selected_rows(tables, "modules"), dict[int, list[str]]()
    members = members[members["hub"].astype(bool)]
    for cluster, gene_id in zip(members["cluster"], members["id"].astype(str), strict=True):
        hubs.setdefault(cluster, []).append(names.get(gene_id, gene_id))
    return hubs


def describe_modules(tables: Tables) -> ClusterDescriptions:
    eigengenes = get_selected_rows(tables, "eigengenes").drop_duplicates("cluster")
    fractions = eigengenes.set_index("cluster")["explained_variance"].dropna()
    return {
        "Hub genes": {cluster: ", ".join(names) for cluster, names in _list_hubs(tables).items()},
        "Eigengene": {
            cluster: f"explains {fraction:.0%} of the variance"
            for cluster, fraction in fractions.items()
        },
    }


def draw_eigengenes(tables: Tables, figure: "Figure") -> None:
    """The eigengenes of the 60 largest modules, in standard deviations. On the right are the
    variance that each explains, and its first hub gene. The table `modules` lists all hubs."""
    table, columns = get_selected_rows(tables, "eigengenes"), tables.data.columns
    sizes = get_selected_rows(tables, "modules")["cluster"].value_counts().sort_index()
    if table.empty:
        return
    clusters = np.sort(sizes.nlargest(_MAX_DRAWN_MODULES).index)
    selected = get_figure_option("clusters", clusters)
    if not len(clusters := np.array([cluster for cluster in selected if cluster in sizes])):
        return
    low, high = get_figure_option("limits", (-3, 3))
    cluster_names = get_figure_option("cluster_names", {})
    order, hubs = columns.compute_design_order(), _list_hubs(tables)
    profiles = table["eigengene"].to_numpy(float).reshape(-1, len(order))[clusters - 1]
    fractions = table["explained_variance"].to_numpy(float)[:: len(order)][clusters - 1]
    has_sample_labels = len(order) <= _MAX_LABELLED_SAMPLES
    bottom = 1.3 if has_sample_labels else 0.4
    height = bottom + 0.1 + 0.14 * max(len(clusters), 10)
    figure.set_size_inches(8, height)
    axes = figure.add_axes((0.07, bottom / height, 0.68, 1 - (bottom + 0.1) / height))
    image = axes.imshow(
        profiles[:, order] * np.sqrt(len(order)),
        get_figure_option("colormap", "RdBu_r"),
        vmin=low,
        vmax=high,
        aspect="auto",
        interpolation="nearest",
    )
    image.cmap = image.cmap.with_extremes(bad=MISSING_VALUE_COLOR)
    # Text objects are several times faster to draw than ticks.
    axes.set(xticks=[], yticks=[], xlabel="" if has_sample_labels else f"{len(order):,} samples")
    axes.set_ylabel("" if cluster_names else "Module", labelpad=18)
    style = {"transform": axes.get_yaxis_transform(), "fontsize": 7, "va": "center"}
    for index, (cluster, fraction) in enumerate(zip(clusters, fractions, strict=True)):
        axes.text(-0.008, index, cluster_names.get(cluster, str(cluster)), style, ha="right")
        if cluster in hubs:
            axes.text(1.01, index, f"{fraction:.0%}  {truncate_label(hubs[cluster][0], 16)}", style)
    if has_sample_labels:
        names = [truncate_label(name, 22) for name in columns.ids[order]]
        axes.set_xticks(range(len(order)), names, rotation=90, fontsize=7)
    colorbar_axes = figure.add_axes((0.94, 1 - 1.4 / height, 0.015, 1.3 / height))
    figure.colorbar(image, colorbar_axes, extend="both").ax.tick_params(labelsize=7)


def check_axis(data: Matrix, settings: ModuleSettings, axis: Axis) -> None:
    require_genes(axis, "modules")


PLUGIN = Validator(
    "modules",
    assess_modules,
    ModuleSettings,
    overlapping=True,
    profiles=True,
    check=check_axis,
    memory=lambda data, _, ks: Need(
        6 * data.values.nbytes + 80 * data.shape[0] * max(ks, default=1)
    ),
    describe=describe_modules,
    figures={"eigengenes": draw_eigengenes},
    title="module eigengenes and membership",
    summary="Each module's eigengene, each gene's correlation with it, and the hub genes.",
    cite=["Langfelder and Horvath 2008, BMC Bioinformatics 9:559"],
)

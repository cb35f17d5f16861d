"""The figures of a comparison of two conditions."""

from typing import TYPE_CHECKING

import numpy as np

from genekin.plugin import Tables, colour, label_genes, truncate_label

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PLOTTED_GENE_COUNT = 30
_LABELLED_GENE_COUNT = 8


def draw_volcano(tables: Tables, figure: "Figure") -> None:
    """Each gene's fold change and p-value, colored by its cluster. The most significant genes in
    each direction are named."""
    if "p" not in tables["genes"]:
        return
    genes = tables["genes"].assign(name=tables.data.rows.display_names).dropna(subset="p")
    genes = genes.assign(height=-np.log10(genes["p"].clip(lower=1e-300)))
    figure.set_size_inches(6.5, 4.6)
    axes = figure.subplots()
    figure.subplots_adjust(0.1, 0.12, 0.97, 0.97)
    for cluster, members in genes.groupby("cluster"):
        color = colour(int(str(cluster))) if cluster else "#BBBBBB"
        axes.scatter(
            members["log2_fold_change"], members["height"], 5, color, lw=0, rasterized=True
        )
    limit = 1.45 * (genes["log2_fold_change"].abs().max() or 1)
    points = genes.reindex(tables["genes"].index)
    has_labels = label_genes(axes, tables.data.rows, points["log2_fold_change"], points["height"])
    for cluster, sign in () if has_labels else ((1, 1), (2, -1)):
        top = genes[genes["cluster"] == cluster].nlargest(_LABELLED_GENE_COUNT, "height")
        # The names are stacked in the margin, where they cannot overlap.
        for rank, gene in enumerate(top.to_dict("records")):
            axes.annotate(
                truncate_label(gene["name"]),
                (gene["log2_fold_change"], gene["height"]),
                (0.5 + 0.49 * sign, 0.96 - 0.05 * rank),
                textcoords="axes fraction",
                ha="right" if sign > 0 else "left",
                va="center",
                fontsize=7,
                arrowprops={
                    "arrowstyle": "-",
                    "color": "#AAAAAA",
                    "lw": 0.4,
                    "relpos": (sign < 0, 0.5),
                },
            )
    treated, control = (truncate_label(tables.fit.details[role]) for role in ("treated", "control"))
    axes.set(xlabel=f"Log fold change, {treated} against {control}", ylabel="-log10 p")
    axes.set_xlim(-limit, limit)


def draw_ranks(tables: Tables, figure: "Figure") -> None:
    """The 30 genes with the best median rank, with the credible intervals of their effects and
    ranks. A cross marks the unadjusted difference of the means."""
    top_genes = (
        tables["genes"].sort_values(["rank", "rank_high"], kind="stable").head(_PLOTTED_GENE_COUNT)
    )
    height, positions = 0.8 + 0.16 * max(len(top_genes), 8), np.arange(len(top_genes))
    figure.set_size_inches(7, height)
    panels = figure.subplots(1, 2, sharey=True)
    figure.subplots_adjust(0.22, 0.55 / height, 0.98, 1 - 0.1 / height, 0.08)
    for axes, name in zip(panels, ("effect", "rank"), strict=True):
        axes.hlines(positions, top_genes[f"{name}_low"], top_genes[f"{name}_high"], color="#999999")
        axes.plot(top_genes[name], positions, "o", color="#222222", markersize=3)
    panels[0].plot(top_genes["difference"], positions, "x", color="#777777", markersize=4)
    panels[0].axvline(0, color="#CCCCCC", linewidth=0.8)
    symbols = dict(zip(tables.data.rows.ids, tables.data.rows.display_names, strict=True))
    panels[0].set_yticks(
        positions, [truncate_label(symbols[name]) for name in top_genes["id"]], fontsize=7
    )
    names = [truncate_label(tables.fit.details[role]) for role in ("treated", "control")]
    panels[0].set(xlabel=" minus ".join(names), ylim=(len(top_genes) - 0.4, -0.6))
    panels[1].set(xscale="log", xlabel="Rank")
    panels[1].xaxis.set_major_formatter("{x:,.0f}")
    panels[1].tick_params(which="minor", labelbottom=False)

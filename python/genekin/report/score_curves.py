"""Draws a measure against k, for every analysis."""

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from genekin.contract.declarations import Measure
from genekin.contract.palette import CLUSTER_COLORS, colour, truncate_label
from genekin.storage.result_directory import Run

_INTERPRETATIONS = {
    "highest": "Higher is better.",
    "lowest": "Lower is better.",
    "knee": "Lower is better. It tends to fall with k, so compare methods at the same k.",
}


def build_caption(measure: Measure) -> str:
    parts = f"The {measure.title or measure.name}.", _INTERPRETATIONS[measure.best], measure.caveat
    return " ".join(filter(None, parts)) + " A ring marks each chosen k."


def draw_figure(run: Run, measure: Measure, figure: Figure) -> None:
    figure.set_size_inches(6.4, 3.8)
    axes = figure.add_axes((0.15, 0.13, 0.62, 0.83))
    scores = run.scores[run.scores["measure"] == measure.name]
    lines, names = [], []
    for number, (name, result) in enumerate(run.items()):
        curve = scores[scores["analysis"] == name].drop_duplicates("k")
        if curve["value"].notna().any():
            color, dashes = colour(number + 1), ("-", "--", ":")[number // len(CLUSTER_COLORS) % 3]
            lines += axes.plot(
                curve["k"], curve["value"], marker=".", color=color, linestyle=dashes
            )
            names.append(truncate_label(name, 18))
            chosen = curve[curve["k"] == result.k]
            axes.plot(
                chosen["k"], chosen["value"], "o", color=color, fillstyle="none", markersize=10
            )
    title = measure.title or measure.name
    axes.set(xlabel="Number of clusters", ylabel=title[0].upper() + title[1:])
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.legend(lines, names, frameon=False, loc="upper left", bbox_to_anchor=(1, 1), fontsize=8)

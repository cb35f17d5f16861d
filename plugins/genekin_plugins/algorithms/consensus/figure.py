"""The figures of consensus clustering. The framework draws the consensus matrix."""

from typing import TYPE_CHECKING

from genekin.plugin import Tables, colour
from genekin_plugins.algorithms.consensus.resampling import AMBIGUOUS_INTERVAL

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def draw_cdf(tables: Tables, figure: "Figure") -> None:
    """Left: the distribution of the pairs' consensus at each k, with the chosen k in bold. A
    stable clustering is flat across the shaded interval. Right: the rise across it, or PAC."""
    figure.set_size_inches(9, 3.8)
    left, right = figure.subplots(1, 2)
    figure.subplots_adjust(0.07, 0.14, 0.98, 0.96, wspace=0.25)
    left.axvspan(*AMBIGUOUS_INTERVAL, color="#F3F3F3", linewidth=0)
    for index, (k, curve) in enumerate(tables["consensus_cdf"].groupby("k"), 1):
        width = 2.8 if k == tables.k else 1
        left.plot(curve["consensus"], curve["cdf"], color=colour(index), linewidth=width, label=k)
    left.set(xlabel="Consensus", ylabel="Cumulative fraction of pairs", xlim=(0, 1), ylim=(0, 1))
    left.legend(title="k", ncols=5, fontsize=7, frameon=False, loc="lower right")
    by_k = tables["consensus_by_k"]
    right.plot(by_k["k"], by_k["pac"], "o-", color=colour(1), label="Data", clip_on=False)
    if "reference_pac" in by_k:
        right.plot(by_k["k"], by_k["reference_pac"], "o--", color="#888888", label="No clusters")
    right.set(xlabel="k", ylabel="PAC", ylim=(0, None))
    right.locator_params(axis="x", integer=True)
    right.legend(frameon=False)

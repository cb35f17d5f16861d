"""Defines the colors and truncates the labels of figures, for the report and for plugins."""

from collections.abc import Iterable, Sequence

from genekin.contract.figure_options import get_figure_option
from genekin.data.axis_metadata import AxisMetadata
from genekin.data.role_names import rank_as_control

# Okabe and Ito's colors, then Tol's: both stay distinct under common color vision deficiencies.
# No 30 colors do, so the last 20 serve where there are many clusters, beside their numbers.
CLUSTER_COLORS = (
    *("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9"),
    *("#D55E00", "#332288", "#999933", "#882255", "#44AA99"),
    *("#E8384F", "#7B4FD0", "#8FD14F", "#8C510A", "#F7A6B8"),
    *("#1B5E20", "#E3C800", "#D633C4", "#37474F", "#FF8A5B"),
    *("#A9A0F0", "#00C2D1", "#A50F15", "#C9A66B", "#2F5BFF"),
    *("#5A7D00", "#7FDDB5", "#5E2A6E", "#6D8BA0", "#FF5FA2"),
)
"""The colors of clusters 1 to 30."""
# Paul Tol's bright scheme, then colors of his other ones.
_CONDITION_COLORS = (
    *("#4477AA", "#EE6677", "#228833", "#CCBB44", "#66CCEE", "#AA3377", "#EE7733"),
    *("#222255", "#44BB99", "#663333", "#FFAABB", "#666633", "#BBCCEE", "#555555"),
)
NO_CLUSTER_COLOR = "#BBBBBB"
MISSING_VALUE_COLOR = "#8C8C8C"
"""The color of a missing value in a heat map."""


def colour(cluster: int) -> str:
    """Return the color that a cluster has in every figure, unless `gk.plot` overrides it.

    Parameters
    ----------
    cluster : int
        The cluster number that users see: from 1, or 0 for unassigned rows.

    Returns
    -------
    str
        A hexadecimal color. The colors repeat after 30 clusters.
    """
    default = CLUSTER_COLORS[(cluster - 1) % len(CLUSTER_COLORS)] if cluster else NO_CLUSTER_COLOR
    return str(get_figure_option("colors", {}).get(cluster, default))


def assign_colors(labels: Iterable[str], palette: Sequence[str]) -> dict[str, str]:
    """Return a color for each distinct, non-empty label, in order of first appearance."""
    levels = [label for label in dict.fromkeys(labels) if label]
    return {level: palette[index % len(palette)] for index, level in enumerate(levels)}


def get_condition_colors(samples: AxisMetadata) -> dict[str, str]:
    """Return the color that each condition has in every figure.

    Parameters
    ----------
    samples : AxisMetadata
        The samples. Those that were excluded or merged count too, so no step changes a color.

    Returns
    -------
    dict of str to str
        A hexadecimal color by condition; empty without conditions.
    """
    conditions = sorted(set(samples.fields.get("condition", ())))
    return assign_colors(sorted(conditions, key=rank_as_control, reverse=True), _CONDITION_COLORS)


def truncate_label(text: str, max_length: int = 24) -> str:
    """Shorten a label by replacing its middle with an ellipsis. Names usually differ at the ends.

    Parameters
    ----------
    text : str
        The label. Each run of whitespace becomes one space.
    max_length : int, default 24
        The maximum number of characters.

    Returns
    -------
    str
    """
    text = " ".join(text.split())
    if len(text) <= max_length:
        return text
    return f"{text[: max_length // 2]}…{text[1 - max_length // 2 :]}"

"""Draws and describes the figures of sample quality control."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from genekin.contract.palette import NO_CLUSTER_COLOR, truncate_label
from genekin.data.sample_quality import SampleQuality
from genekin.errors import format_count
from genekin.inputs.design.factors import combine_codes, count_levels, encode_labels
from genekin.report import annotation_tracks
from genekin.report.factors import Track, list_factors, list_tracks
from genekin.report.style import estimate_label_width, set_tick_labels
from genekin.runtime.arrays import Floats, IntArray, select_evenly_spaced

_FLAG_COLOR, _DEFAULT_COLOR = "#CC3311", "#777777"
_MAX_NAMED_SAMPLE_COUNT, _MAX_ANNOTATED_COUNT, _MAX_VECTOR_POINT_COUNT = 60, 8, 500
# A smaller depth ratio reflects expression differences, and cannot explain a component.
_MIN_DEPTH_RATIO = 1.5
# A narrower axis would magnify noise.
_MIN_CORRELATION_RANGE = 0.1
_MAX_PANEL_COUNT, _MAX_LEGEND_SIZE = 6, 12
_COMBINATION = "condition and time"
# A component is attributed to a factor, or one sample, that explains this variance fraction.
_MIN_R_SQUARED, _MIN_SINGLE_SAMPLE_FRACTION = 0.5, 0.7


class Component(NamedTuple):
    """A principal component, and the factor that explains it."""

    name: str
    variance_fraction: float
    r_squared: dict[str, float]
    """By factor, adjusted for the factor's number of levels."""
    follows: str


def describe_components(quality: SampleQuality) -> list[Component]:
    """Return how much of each component the factors explain, and which explains most."""
    factors = {factor.name: encode_labels(factor.codes) for factor in list_factors(quality.samples)}
    if {"condition", "time"} <= factors.keys():
        factors[_COMBINATION] = combine_codes(factors["condition"], factors["time"])
    components = []
    depths = quality.table["depth"].to_numpy()
    covariates = {}
    # With one sample at each time, the time as a factor would leave no residual.
    if (times := quality.samples.get("time")) is not None and len(set(times)) == len(times) > 2:
        covariates["time"] = np.unique(times, return_inverse=True)[1].astype(float)
    if quality.is_counts and len(depths) > 2 and depths.max() > _MIN_DEPTH_RATIO * depths.min():
        covariates["read depth"] = np.log1p(depths)
    for index, scores in enumerate(quality.components.T):
        scores = scores - scores.mean()
        if not (total := scores @ scores):
            break
        r_squared = {}
        for name, codes in factors.items():
            explained = (np.bincount(codes, scores) ** 2 / np.bincount(codes)).sum()
            r_squared[name] = _adjust_r_squared(explained / total, len(scores), count_levels(codes))
        for name, values in covariates.items():
            correlation = np.corrcoef(values, scores)[0, 1]
            r_squared[name] = _adjust_r_squared(correlation**2, len(scores), 2)
        # The combination explains all that its two factors do, so it is the last choice.
        follows = max(
            r_squared.keys() - {_COMBINATION}, key=lambda n: (r_squared[n], n), default=""
        )
        if r_squared.get(follows, 0) < _MIN_R_SQUARED:
            follows = _COMBINATION
        extreme = np.abs(scores).argmax()
        if len(scores) > 4 and scores[extreme] ** 2 > _MIN_SINGLE_SAMPLE_FRACTION * total:
            follows = f"the sample {quality.samples.ids[extreme]}"
        elif r_squared.get(follows, 0) < _MIN_R_SQUARED:
            follows = ""
        fraction = float(quality.variance_fractions[index])
        components.append(Component(f"PC{index + 1}", fraction, r_squared, follows))
    return components


def _adjust_r_squared(r_squared: float, sample_count: int, level_count: int) -> float:
    if level_count >= sample_count:
        return 0
    return max(0, float(1 - (1 - r_squared) * (sample_count - 1) / (sample_count - level_count)))


def describe_depths(quality: SampleQuality) -> str:
    """Return the caption of `draw_depths`."""
    first = "number of reads" if quality.is_counts else "median and quartiles in the input"
    return (
        f"Each sample's {first}, and the median correlation of its normalized logs with those of "
        "the other samples." + " Flagged samples are ringed." * any(quality.table["flag"])
    )


def draw_depths(quality: SampleQuality, figure: Figure) -> None:
    """Draw each sample's depth or quartiles, above its median correlation."""
    order = quality.samples.compute_design_order()
    table, positions = quality.table.iloc[order], np.arange(len(order), dtype=float)
    factor = next((f for f in list_tracks(quality.samples) if not f.ordered), None)
    colors = _get_sample_colors(factor, len(order))[order]
    upper, lower = figure.subplots(2, 1)
    is_raster, bottom = len(order) > _MAX_VECTOR_POINT_COUNT, 0.35
    if quality.is_counts:
        lows, middles, highs = np.zeros(len(order)), table["depth"], table["depth"]
        upper.yaxis.set_major_formatter(EngFormatter(sep=""))
    else:
        lows, middles, highs = quality.quartiles[order].T
    line_width = min(8, 200 / len(order))
    upper.vlines(positions, lows, highs, colors, lw=line_width, rasterized=is_raster)
    if quality.is_counts:
        upper.set_ylim(bottom=0)
    else:
        upper.plot(positions, middles, "k_", ms=max(line_width, 1), rasterized=is_raster)
    _draw_samples(
        lower, quality, np.column_stack([np.argsort(order), quality.table["correlation"]]), factor
    )
    for axes, label in (upper, "Reads" if quality.is_counts else "Value"), (lower, "Correlation"):
        axes.set(xlim=(-0.7, len(order) - 0.3), xticks=[], ylabel=label)
        axes.yaxis.set_major_locator(MaxNLocator(4))
        axes.tick_params(labelsize=7)
    low, high = lower.get_ylim()
    high = max(high, min(1, low + _MIN_CORRELATION_RANGE))
    lower.set_ylim(min(low, high - _MIN_CORRELATION_RANGE), high)
    if len(order) <= _MAX_NAMED_SAMPLE_COUNT:
        bottom = 0.2 + set_tick_labels(lower.xaxis, positions, list(table["id"]), len(order), 90)
    else:
        lower.set_xlabel(format_count(len(order), "sample"))
    figure.set_size_inches(7, height := 3.3 + bottom)
    right = 7 - (_draw_legend(upper, factor) if factor else 0.15)
    figure.subplots_adjust(0.1, bottom / height, right / 7, 1 - 0.15 / height, hspace=0.15)


def describe_correlations(quality: SampleQuality) -> str:
    """Return the caption of `draw_correlations`."""
    shown_count = len(quality.correlated_samples)
    subset = f" {shown_count} evenly spaced samples are shown." * (shown_count < len(quality.table))
    return f"Pearson correlations between samples, over the expressed genes' logs.{subset}"


def draw_correlations(quality: SampleQuality, figure: Figure) -> None:
    """Draw the correlation matrix, under a band for each factor."""
    samples = quality.samples.take(quality.correlated_samples)
    tracks, sample_count = list_tracks(samples), len(samples.retained_indices)
    legend_lines = annotation_tracks.list_legend_lines(tracks)
    image_size, top = 3.9, 0.1 + 0.15 * len(tracks)
    image = figure.add_axes((0, 0, 1, 1), frame_on=False, xticks=[], yticks=[])
    image.tick_params(length=0)
    left = 0.3
    if sample_count <= _MAX_NAMED_SAMPLE_COUNT:
        left = 0.25 + set_tick_labels(
            image.yaxis, np.arange(0.5, sample_count), list(samples.ids), 40
        )
    else:
        image.set_ylabel(format_count(sample_count, "sample"))
    legend_left = left + image_size + 1
    width = legend_left + (estimate_label_width([text for text, _ in legend_lines]) + 0.3) * bool(
        legend_lines
    )
    figure.set_size_inches(
        width,
        height := max(top + image_size, 0.1 + annotation_tracks.get_legend_height(legend_lines))
        + 0.1,
    )

    def add_axes(x: float, y: float, box_width: float, box_height: float) -> Axes:
        """Add axes at a position in inches from the upper left corner."""
        box = x / width, 1 - (y + box_height) / height, box_width / width, box_height / height
        return figure.add_axes(box)

    image.set_position(
        (left / width, 1 - (top + image_size) / height, image_size / width, image_size / height)
    )
    off_diagonal = quality.correlations[~np.eye(sample_count, dtype=bool)]
    low, high = np.percentile(off_diagonal, [0.5, 99.5])
    mappable = image.imshow(
        quality.correlations,
        "viridis",
        vmin=min(low, high - 1e-3),
        vmax=high,
        aspect="auto",
        interpolation="none",
        extent=(0, sample_count, sample_count, 0),
    )
    colorbar_axes = add_axes(left + image_size + 0.1, top + image_size - 1.6, 0.11, 1.5)
    figure.colorbar(mappable, colorbar_axes, extend="both").set_label("Correlation", size=7)
    colorbar_axes.tick_params(labelsize=7)
    for index, track in enumerate(tracks):
        axes = add_axes(left, 0.1 + 0.15 * index, image_size, 0.12)
        annotation_tracks.draw_band(axes, track.codes, track.colors, horizontal=True)
        axes.text(
            sample_count * 1.015, 0.5, truncate_label(track.name, 14), size=7, va="center_baseline"
        )
    if legend_lines:
        legend_width = width - legend_left
        annotation_tracks.draw_legend(
            add_axes(
                legend_left, 0.1, legend_width, annotation_tracks.get_legend_height(legend_lines)
            ),
            legend_lines,
            legend_width,
        )


COMPONENTS_CAPTION = (
    "Principal components of the most variable genes, before any batch is removed, colored by "
    "each factor. A panel has a later component in place of PC2 if only that follows its factor."
)


def draw_components(quality: SampleQuality, figure: Figure) -> None:
    """Draw a scatter plot of two principal components for each factor."""
    if len(components := describe_components(quality)) < 2:
        return
    factors: Sequence[Track | None] = list_factors(quality.samples)[:_MAX_PANEL_COUNT] or [None]
    column_count = min(len(factors), 2)
    row_count = -(-len(factors) // column_count)
    panel_width, panel_height = 3.6 if column_count > 1 else 5, 2.5 if column_count > 1 else 3.4
    figure.set_size_inches(width := panel_width * column_count, height := panel_height * row_count)
    for panel, factor in enumerate(factors):
        factor_components = [
            i for i, c in enumerate(components) if factor and c.follows == factor.name
        ]
        indices = [0, max([1, *factor_components[:1]])]
        row, column = divmod(panel, column_count)
        left, bottom = column * panel_width + 0.55, (row_count - 1 - row) * panel_height + 0.45
        axes = figure.add_axes((0, 0, 1, 1))
        legend_width = _draw_legend(axes, factor) if factor else 0.15
        box_width, box_height = panel_width - 0.55 - legend_width, panel_height - 0.6
        axes.set_position((left / width, bottom / height, box_width / width, box_height / height))
        _draw_samples(axes, quality, quality.components[:, indices], factor, annotate=not panel)
        for axis, index in zip((axes.xaxis, axes.yaxis), indices, strict=True):
            component = components[index]
            axis.set_label_text(f"{component.name} ({component.variance_fraction:.0%})", size=8)
            axis.set_major_locator(MaxNLocator(3))
        axes.tick_params(labelsize=7)


def _get_sample_colors(factor: Track | None, sample_count: int) -> np.ndarray:
    if factor is None:
        return np.full(sample_count, _DEFAULT_COLOR)
    colors: np.ndarray = np.array([*factor.colors, NO_CLUSTER_COLOR])[factor.codes]
    return colors


def _draw_samples(
    axes: Axes,
    quality: SampleQuality,
    points: Floats,
    factor: Track | None,
    *,
    annotate: bool = True,
) -> None:
    """Draw a point for each sample, and ring the flagged ones. `annotate` names these, if few."""
    size = float(np.clip(1500 / len(points), 3, 30))
    colors, is_raster = (
        _get_sample_colors(factor, len(points)),
        len(points) > _MAX_VECTOR_POINT_COUNT,
    )
    axes.scatter(points[:, 0], points[:, 1], s=size, c=colors, linewidths=0, rasterized=is_raster)
    axes.margins(0.1)
    flagged: IntArray = np.flatnonzero(~quality.get_mask("") & ~np.isnan(points).any(axis=1))
    if len(flagged):
        axes.scatter(
            points[flagged, 0],
            points[flagged, 1],
            s=size + 45,
            fc="none",
            ec=_FLAG_COLOR,
            linewidths=0.8,
        )
    middle = np.mean(axes.get_xlim())
    for sample in flagged if annotate and len(flagged) <= _MAX_ANNOTATED_COUNT else []:
        is_left = points[sample, 0] < middle
        axes.annotate(
            truncate_label(quality.samples.ids[sample], 16),
            points[sample],
            (6 if is_left else -6, 3),
            textcoords="offset points",
            ha="left" if is_left else "right",
            size=6.5,
            color=_FLAG_COLOR,
        )


def _draw_legend(axes: Axes, factor: Track) -> float:
    """Draw the factor's legend to the right of `axes`, and return its width in inches."""
    levels = select_evenly_spaced(np.arange(len(factor.levels)), _MAX_LEGEND_SIZE)
    names = [truncate_label(factor.levels[level], 14) for level in levels]
    title = truncate_label(factor.name, 14)
    if len(levels) < len(factor.levels) and not factor.ordered:
        title += f"\n({len(levels)} of {len(factor.levels):,})"
    axes.legend(
        [Line2D([], [], ls="", marker="o", ms=5, mew=0, c=factor.colors[i]) for i in levels],
        names,
        title=title,
        title_fontproperties={"size": 7.5, "weight": "bold"},
        alignment="left",
        loc="upper left",
        bbox_to_anchor=(1, 1),
        frameon=False,
        fontsize=7,
        handlelength=0.8,
        handletextpad=0.4,
        labelspacing=0.25,
        borderpad=0,
    )
    return (
        max(estimate_label_width(names) + 0.15, estimate_label_width(title.splitlines(), 8.5)) + 0.2
    )

"""Defines the options of a figure, and gives the drawing code access to them."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeInt, field_validator

from genekin.contract.settings import Settings, SettingsError
from genekin.data.axis_metadata import AxisMetadata
from genekin.data.scale import has_component_names
from genekin.errors import InputError, find_closest_name, format_unknown_name
from genekin.runtime.arrays import Floats, IntArray

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def _wrap_scalar(value: object) -> object:
    if isinstance(value, str | int | np.integer):
        return [value]
    return value.tolist() if hasattr(value, "tolist") else value


def _parse_color(value: Any) -> str:
    from matplotlib.colors import is_color_like, to_hex

    if not is_color_like(value):
        raise ValueError(f"{value!r} is not a color. Use a name such as teal, or '#008080'.")
    return to_hex(value)


def _require_distinct(values: tuple[Any, ...]) -> tuple[Any, ...]:
    if duplicates := [value for value in values if values.count(value) > 1]:
        raise ValueError(f"{duplicates[0]!r} is listed twice")
    return values


_Color = Annotated[str, BeforeValidator(_parse_color)]
_Text = Annotated[str, Field(coerce_numbers_to_str=True)]
_Inches = Annotated[float, Field(ge=1, le=50)]


class FigureOptions(Settings):
    """The options of `gk.plot`, and of an entry of a config's `figures`."""

    genes: (
        Annotated[tuple[_Text, ...] | dict[_Text, _Text], BeforeValidator(_wrap_scalar)] | None
    ) = None
    """The genes to label, by id or symbol; or a mapping from each to the text of its label."""
    clusters: (
        Annotated[
            tuple[NonNegativeInt, ...],
            Field(min_length=1),
            BeforeValidator(_wrap_scalar),
            AfterValidator(_require_distinct),
        ]
        | None
    ) = None
    """The clusters to show, in this order. 0 selects the unassigned rows."""
    cluster_names: dict[NonNegativeInt, _Text] | None = None
    """A name to show instead of each cluster's number."""
    annotations: Annotated[tuple[_Text, ...], BeforeValidator(_wrap_scalar)] | None = None
    """The factors of the sample sheet to show, in this order. An empty list shows none."""
    colors: dict[NonNegativeInt, _Color] | None = None
    """A color by cluster number."""
    annotation_colors: dict[_Text, _Color] | None = None
    """A color by level of a factor, such as a condition's name."""
    colormap: str | None = None
    """The name of a matplotlib colormap for the values."""
    limits: tuple[float, float] | None = None
    """The lowest and the highest value of the color scale, or of the value axis."""
    size: tuple[_Inches, _Inches] | None = None
    """The width and the height, in inches."""
    title: _Text | None = None
    """A title above the figure."""
    x_label: _Text | None = None
    """The label of the axis of samples or times."""
    value_label: _Text | None = None
    """The label of the color bar, or of the value axis."""

    @field_validator("colormap")
    @classmethod
    def _validate_colormap(cls, name: str | None) -> str | None:
        if name is not None:
            from matplotlib import colormaps

            if name not in colormaps:
                raise ValueError(format_unknown_name("colormap", name, colormaps))
        return name

    @field_validator("limits")
    @classmethod
    def _validate_limits(cls, limits: tuple[float, float] | None) -> tuple[float, float] | None:
        if limits and limits[0] >= limits[1]:
            raise ValueError(f"the lower limit must be below the upper one, got {list(limits)}")
        return limits


class GeneLabels(NamedTuple):
    """Labels of points, which are placed once the figure's layout is final."""

    axes: "Axes"
    texts: list[str]
    x: Floats
    y: Floats
    position: Literal["inside", "right"]
    """`inside` uses the left and right margins within the axes; `right` is outside them."""
    line_style: str = "-"
    """The style of the leader lines."""


@dataclass
class FigureContext:
    """The state of the figure that is being drawn."""

    options: FigureOptions
    gene_texts: Mapping[int, str] = field(default_factory=dict)
    """The label of each requested gene, by input index."""
    used_options: set[str] = field(default_factory=set)
    """The options that the drawing code has read. Any other does not apply to the figure."""
    labels: list[GeneLabels] = field(default_factory=list)


_context: ContextVar[FigureContext | None] = ContextVar("figure_context", default=None)


@contextmanager
def use_figure_context(context: FigureContext) -> Iterator[None]:
    token = _context.set(context)
    try:
        yield
    finally:
        _context.reset(token)


def get_figure_option(name: str, default: Any = None) -> Any:
    """Return an option of the figure that is being drawn, and mark it as supported.

    `gk.plot` rejects an option that the drawing function does not read.

    Parameters
    ----------
    name : str
        An option of `gk.plot`, such as "clusters", "colormap" or "limits".
    default : object, optional
        The value to return if the user did not pass the option.

    Returns
    -------
    object
        The validated value. The cluster numbers in it exist.
    """
    if (context := _context.get()) is None:
        return default
    context.used_options.add(name)
    value = getattr(context.options, name)
    return default if value is None else value


def get_labelled_genes() -> Mapping[int, str]:
    """Return the label of each gene of the option `genes`, by input index."""
    context = _context.get()
    return context.gene_texts if context and get_figure_option("genes") else {}


def find_labelled_genes(genes: AxisMetadata) -> tuple[IntArray, list[str]]:
    """Return the indices among the retained `genes` of those to label, and their labels."""
    texts = get_labelled_genes()
    indices = np.flatnonzero(np.isin(genes.retained_indices, list(texts)))
    return indices, [texts[index] for index in genes.retained_indices[indices].tolist()]


def add_gene_labels(labels: GeneLabels) -> None:
    if labels.texts and (context := _context.get()):
        context.labels.append(labels)


def label_genes(axes: "Axes", genes: AxisMetadata, x: Any, y: Any) -> bool:
    """Label the genes of the option `genes` in a scatter plot, with leader lines and no overlaps.

    Parameters
    ----------
    axes : matplotlib.axes.Axes
        The scatter plot. The labels go in its left and right margins.
    genes : AxisMetadata
        The genes, such as `tables.data.rows`.
    x, y : array-like
        The data coordinates of each of `genes`; NaN for one that is not drawn.

    Returns
    -------
    bool
        Whether the user passed `genes`. If not, the caller may draw its default labels.

    Raises
    ------
    InputError
        If a requested gene is not drawn.
    """
    indices, texts = find_labelled_genes(genes)
    x, y = np.asarray(x, float)[indices], np.asarray(y, float)[indices]
    drawn_indices = genes.retained_indices[indices[np.isfinite(x + y)]]
    if missing := [text for i, text in get_labelled_genes().items() if i not in drawn_indices]:
        raise InputError(f"genes: {missing[0]!r} has no point in this figure")
    add_gene_labels(GeneLabels(axes, texts, x, y, "inside"))
    return get_figure_option("genes") is not None


def resolve_genes(genes: AxisMetadata, options: FigureOptions) -> dict[int, str]:
    """Return the label of each gene of `options.genes`, by input index.

    A name matches ids before symbols, and exactly before ignoring case. It labels every retained
    row that it matches.
    """
    if not options.genes:
        return {}
    ids = genes.input_ids
    if has_component_names(ids) and not set(options.genes) <= set(ids):
        raise InputError(
            "genes: this result's figures have components, not genes. The figure "
            "`markers_dot_plot` of the validator `markers` shows the clusters' genes."
        )
    symbols = ids if genes.symbols is None else np.where(genes.symbols == "", ids, genes.symbols)
    lookups: list[dict[str, list[int]]] = [{}, {}, {}, {}]
    for lookup, names in zip(
        lookups, (ids, symbols, map(str.casefold, ids), map(str.casefold, symbols)), strict=True
    ):
        for index, name in enumerate(names):
            lookup.setdefault(name, []).append(index)
    retained_indices, texts, errors = set(genes.retained_indices.tolist()), {}, []
    for name in options.genes:
        keys = name, name, name.casefold(), name.casefold()
        matches = next((t[key] for t, key in zip(lookups, keys, strict=True) if key in t), [])
        if not matches:
            closest = find_closest_name(name, [*lookups[0], *lookups[1]])
            hint = f" Did you mean {closest!r}?" if closest else ""
            errors.append(f"no gene has the id or symbol {name!r}.{hint}")
        elif not retained_indices.intersection(matches):
            reason = genes.reasons[matches[0]] or "merged into another row"
            errors.append(f"{name!r} was excluded ({reason}), so it cannot be labeled")
        for index in retained_indices.intersection(matches):
            texts[index] = (
                options.genes[name] if isinstance(options.genes, dict) else symbols[index]
            )
    if errors:
        raise SettingsError([(("genes",), message) for message in errors[:10]])
    return texts

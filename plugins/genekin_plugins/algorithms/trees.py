"""Provide cuts, leaf ordering and column trees for agglomerative and divisive clustering."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Annotated, Literal, Self

from pydantic import (
    Field,
    ValidationError,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)

from genekin import kernel
from genekin.plugin import (
    ColumnWeights,
    Fit,
    Floats,
    InputError,
    IntArray,
    Matrix,
    MetricName,
    Need,
    Settings,
    apply_column_weights,
    distances,
    has_input_weights,
)

TreeBuilder = Callable[[kernel.Distances], Floats]


class DynamicCutSettings(Settings):
    min_size: int = Field(20, ge=2)
    """For the dynamic cut: the minimum number of rows in a cluster."""
    deep_split: int = Field(2, ge=0, le=4)
    """For the dynamic cut: higher values give more and smaller clusters."""
    max_height: float | None = Field(None, gt=0)
    """For the dynamic cut: merges above it are ignored. By default it is just below the root."""

    def require_dynamic_height(self, height: object) -> None:
        """Raise `ValueError` if a setting of the dynamic cut is given with another `height`."""
        for name, field in DynamicCutSettings.model_fields.items():
            if height != "dynamic" and getattr(self, name) != field.default:
                raise ValueError(f"{name} applies only to the dynamic cut. Set `height: dynamic`")

    def cut_branches(
        self, tree: Floats, row_distances: kernel.Distances, *, assign_remaining: bool = True
    ) -> tuple[IntArray, list[str]]:
        """Return the labels of the dynamic hybrid cut, and a warning if there is no cluster."""
        labels = kernel.cut_dynamic(
            tree,
            row_distances,
            min_size=self.min_size,
            deep_split=self.deep_split,
            max_height=self.max_height,
            assign_remaining=assign_remaining,
        )
        warning = (
            f"the dynamic cut found no cluster with min_size = {self.min_size} and deep_split = "
            f"{self.deep_split}. Lower min_size, or raise deep_split"
        )
        return labels, [warning] if labels.max() < 0 else []


class TreeSettings(DynamicCutSettings):
    metric: MetricName = "euclidean"
    """The distance between two rows."""
    height: Annotated[float, Field(ge=0)] | Literal["dynamic"] | None = None
    """Instead of k: cuts the tree at this distance. For a correlation r, that is 1 - r. `dynamic`
    selects a height for each branch, by the dynamic hybrid cut."""
    weights: ColumnWeights = None
    """The weight of each column: `true` for the file's EWEIGHT, a column of the sample sheet, or a
    list."""
    optimal_ordering: bool = False
    """Flips branches to minimize the distances between adjacent leaves. It takes time cubic in the
    row count."""
    column_tree: bool = False
    """Clusters the columns in the same way, for a two-way heat map."""
    column_k: int | None = Field(None, ge=1)
    """Clusters the columns too, and cuts their tree into this number of clusters."""

    @field_validator("height", mode="wrap")
    @classmethod
    def _check_height(cls, height: object, validate: ValidatorFunctionWrapHandler) -> object:
        try:
            return validate(height)
        except ValidationError:
            raise ValueError(
                f"expected a number of at least 0 or `dynamic`, got {height!r}"
            ) from None

    @model_validator(mode="after")
    def _check_dynamic_settings(self) -> Self:
        self.require_dynamic_height(self.height)
        return self


def estimate_memory(
    data: Matrix, settings: TreeSettings, stores_distances: Callable[[Floats], bool]
) -> Need:
    """Estimate the memory; `stores_distances` is whether a tree needs a distance matrix."""
    matrices = [data.values, *[data.values.T] * bool(settings.column_tree or settings.column_k)]
    return max(
        kernel.estimate_distance_memory(
            len(rows), 3 if settings.optimal_ordering else stores_distances(rows)
        )
        for rows in matrices
    )


def cut_tree(
    tree: Floats, row_distances: kernel.Distances, settings: TreeSettings, ks: Sequence[int | None]
) -> list[Fit]:
    if settings.height == "dynamic":
        labels, notes = settings.cut_branches(tree, row_distances)
        return [Fit(labels, tree=tree, notes=notes)]
    if settings.height is not None:
        return [Fit(kernel.cut_at_height(tree, settings.height), tree=tree)]
    return [
        Fit(kernel.cut_tree(tree, k), tree=tree, notes=_warn_about_ties(tree, k)) for k in ks if k
    ]


def _warn_about_ties(tree: Floats, k: int) -> list[str]:
    merge_count = len(tree) + 1 - k
    if k > 1 and tree[merge_count, 2] == 0:
        return [f"k = {k} arbitrarily separates rows at distance 0. Use a smaller k"]
    if (
        k > 1
        and merge_count
        and abs(tree[merge_count, 2] - tree[merge_count - 1, 2]) <= 1e-12 * tree[merge_count, 2]
    ):
        return [f"the cut at k = {k} falls between merges of equal height, so it is not unique"]
    return []


def finalize_fits(
    data: Matrix, settings: TreeSettings, fits: Sequence[Fit], build_tree: TreeBuilder
) -> Sequence[Fit]:
    """Add the optimal leaf order and the column tree to the fits, if the settings request them."""
    if settings.optimal_ordering:
        assert fits[0].tree is not None
        tree = distances(data, settings.metric).order_leaves(fits[0].tree)
        fits = [replace(fit, tree=tree) for fit in fits]
    if settings.column_tree or settings.column_k:
        if (settings.column_k or 1) > data.shape[1]:
            raise InputError(
                f"column_k is more than the {data.shape[1]} columns, "
                f"got {settings.column_k}. Lower it."
            )
        tree, notes = _build_column_tree(data, settings, build_tree)
        labels = kernel.cut_tree(tree, settings.column_k) if settings.column_k else None
        fits = [
            replace(fit, column_tree=tree, column_labels=labels, notes=[*fit.notes, *notes])
            for fit in fits
        ]
    return fits


def _build_column_tree(
    data: Matrix, settings: TreeSettings, build_tree: TreeBuilder
) -> tuple[Floats, list[str]]:
    cells = {name: array.T for name, array in data.cells.items()}
    fields = {name: values for name, values in data.columns.fields.items() if name != "weight"}
    transposed = Matrix(
        data.values.T.copy(), replace(data.columns, fields=fields), data.rows, cells
    )
    if settings.weights is True and has_input_weights(data.rows):
        transposed = apply_column_weights(transposed, True)
    column_distances, notes = distances(transposed, settings.metric), []
    try:
        tree = build_tree(column_distances)
    except kernel.UndefinedDistanceError as error:
        # The heat map shows every column, so none can be excluded.
        pair = " and ".join(repr(name) for name in data.columns.ids[error.rows])
        notes.append(f"undefined distances, as between the columns {pair}, count as the largest")
        column_distances = column_distances.with_undefined_as_largest()
        tree = build_tree(column_distances)
    return column_distances.order_leaves(tree) if settings.optimal_ordering else tree, notes

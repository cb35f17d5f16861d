"""The expression matrix, with its metadata and preprocessing history."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from genekin.data.axis_metadata import AxisMetadata
from genekin.data.components import PrincipalComponents
from genekin.data.csr import MissingValueError
from genekin.data.matrix import Axis, Matrix, accept_values_keyword, map_cells
from genekin.data.sample_quality import SampleQuality
from genekin.data.scale import Scale
from genekin.data.sparse import SampleTotals, SparseValues
from genekin.errors import InputError, format_count, format_list
from genekin.kernel import MAX_ABS_VALUE
from genekin.kernel.copying import MemoryOrder, copy_matrix, make_contiguous
from genekin.kernel.rows import find_value_range
from genekin.runtime.arrays import Floats, IntArray, StringArray, freeze_array, select_evenly_spaced
from genekin.runtime.locks import cached_property
from genekin.runtime.memory import Need, require_memory

__all__ = ["Axis", "Dataset", "Matrix", "Step", "ValueEffect"]

ValueEffect = Literal["log2", "centered", "standardized", "control_difference"]
"""What the values are after a preprocessing step."""


@dataclass(frozen=True, eq=False)
class Step:
    """The record of an applied preprocessing step, from which it can be replayed."""

    name: str
    """The transform's name."""
    settings: Mapping[str, Any]
    """Its settings, including the defaults."""
    mixes: tuple[Axis, ...] = ()
    """As `Transform.mixes`; empty for a selecting step."""
    retained_indices: tuple[IntArray, IntArray] | None = None
    """The input indices of the genes and of the samples that a selecting step retained."""
    effect: ValueEffect | None = None
    """As `Transform.effect`."""
    imputes: bool = False
    """As `Transform.imputes`."""


@accept_values_keyword
@dataclass(frozen=True, eq=False, repr=False)
class Dataset(Matrix):
    """An expression matrix with genes in rows and samples in columns.

    It is immutable: each preprocessing step returns a new one. Create one with `genekin.read` or
    `Dataset.of`. The keyword-only arguments are documented at their fields.

    Parameters
    ----------
    storage, rows, columns, cells
        As for `Matrix`.
    source : str, optional
        Where the data were read from.
    steps : tuple of Step, optional
        The preprocessing history.
    notes : tuple of str, optional
        Messages for the user.
    unmixed : Dataset, optional
        The state from which refits replay the steps.

    Examples
    --------
    >>> import genekin as gk
    >>> data = gk.Dataset.of([[1, 2], [4, 8]], genes=["FOS", "JUN"], samples=["t0", "t1"])
    >>> gk.preprocess(data, "log2")
    <Dataset: 2 genes x 2 samples, after log2>
    """

    source: str = ""
    """Where the data were read from; empty for data from memory."""
    steps: tuple[Step, ...] = ()
    """The preprocessing steps that were applied, in order."""
    notes: tuple[str, ...] = ()
    """Messages on how the data were read and preprocessed."""
    unmixed: "Dataset | None" = None
    """The data before the first step that mixes values or filters genes. Replays start here."""
    scale: Scale | None = field(default=None, kw_only=True)
    """The value type, if the reader or a step established it. `None` leaves it to inference."""
    normalized: bool = field(default=False, kw_only=True)
    """Whether a step has made the samples comparable."""
    quality: SampleQuality | None = field(default=None, kw_only=True)
    """The assessment by which a step excluded samples."""
    role_settings: Mapping[str, Any] = field(default_factory=dict, kw_only=True)
    """The roles of the sample sheet's columns that the user set, such as `batch: none`."""
    default_axis: Axis = field(default="genes", kw_only=True)
    """The axis to cluster if none is specified: `samples` for an AnnData or a format for cells."""
    components: PrincipalComponents | None = field(default=None, kw_only=True)
    """After `pca`: the loadings, the variances, and the metadata of the replaced axis."""
    unreduced: "Dataset | None" = field(default=None, kw_only=True)
    """The data before genes were selected, centered, scaled or reduced. See `expression`."""

    def __post_init__(self) -> None:
        for name, holds_genes in ("rows", True), ("columns", False):
            if (metadata := getattr(self, name)).holds_genes != holds_genes:
                object.__setattr__(self, name, replace(metadata, holds_genes=holds_genes))

    @classmethod
    def of(
        cls,
        values: Any,
        genes: Iterable[object] | None = None,
        samples: Iterable[object] | None = None,
        *,
        annotations: pd.DataFrame | None = None,
        sheet: pd.DataFrame | None = None,
        copy: bool = True,
        order: MemoryOrder = "C",
    ) -> Self:
        """Create a dataset from an array.

        Parameters
        ----------
        values : array_like or scipy.sparse matrix, shape (gene_count, sample_count)
            NaN is a missing value. A sparse matrix stays sparse, unless it stores NaN. One in
            canonical CSC format is never copied, so it must not be modified afterwards.
        genes, samples : iterable, optional
            The ids, which are converted to strings. By default, the indices.
        annotations : DataFrame, optional
            One row for each gene, in order.
        sheet : DataFrame, optional
            The sample sheet: one row for each sample, in order.
        copy : bool, default True
            If false, a C-contiguous float64 array is used directly, and becomes read-only.
        order : {"C", "F"}, default "C"
            The preferred memory layout of a copy. "F" saves a transposition if the samples are
            clustered. It changes no result, and `values` is C-contiguous in either case.

        Returns
        -------
        Dataset

        Raises
        ------
        InputError
            If `values` is empty, is not two-dimensional or has an infinite or excessive value, or
            if the ids do not match its shape.

        Examples
        --------
        >>> import genekin as gk
        >>> gk.Dataset.of([[1, 2, float("nan")]], genes=["FOS"])
        <Dataset: 1 gene x 3 samples, 1 missing value>
        """
        is_sparse, is_checked = hasattr(values, "tocsr"), False
        if copy and type(values) is np.ndarray and values.dtype == np.float64 and values.ndim == 2:
            values, has_excessive = copy_matrix(values, order)
            is_checked = not has_excessive
        elif not is_sparse:
            values = freeze_array(
                (np.array if copy else np.asarray)(values, dtype=np.float64, order="C")
            )
        shape = tuple(map(int, values.shape))
        if len(shape) != 2 or 0 in shape:
            raise InputError(f"expected a matrix with rows and columns, not shape {shape}")
        rows = AxisMetadata.from_ids(shape[0] if genes is None else genes, annotations)
        columns = AxisMetadata.from_ids(shape[1] if samples is None else samples, sheet)
        if (rows.size, columns.size) != shape:
            raise InputError(
                f"{rows.size} gene ids and {columns.size} sample names do not fit a matrix of "
                f"shape {shape}"
            )
        storage = _convert_sparse_matrix(values) if is_sparse else values
        dataset = cls(storage, rows, columns)
        return dataset if is_checked else dataset.require_finite_values()

    def require_finite_values(self) -> Self:
        """Check that no value is infinite, or so large that computations would overflow.

        Returns
        -------
        Dataset
            This dataset.

        Raises
        ------
        InputError
            If there is such a value. Missing values are accepted.
        """
        if excessive := self.find_outside(-MAX_ABS_VALUE, MAX_ABS_VALUE):
            gene, sample, value_count = excessive
            raise InputError(
                f"{self.describe_value(gene, sample)}, and no value may be infinite or beyond "
                f"{MAX_ABS_VALUE:g} ({format_count(value_count, 'such value')}). A log of 0 or a "
                "division by 0 is the usual cause. Use a pseudocount there, or mark these values "
                "as missing."
            )
        return self

    def find_outside(self, lower: float, upper: float) -> tuple[int, int, int] | None:
        """Find the values outside an interval that contains 0, without densifying.

        Parameters
        ----------
        lower, upper : float
            The inclusive bounds. A missing value is never outside.

        Returns
        -------
        (gene, sample, value_count), or None
            The indices of the first such value, and their number.
        """
        if self.sparse is not None:
            return self.sparse.find_outside(lower, upper)
        values = self.values
        low, high = find_value_range(values)
        if low < lower or high > upper:
            indices = np.argwhere((values < lower) | (values > upper))
            return int(indices[0, 0]), int(indices[0, 1]), len(indices)
        return None

    @cached_property
    def expression(self) -> "Dataset":
        """All expressed genes, before variable-gene selection, centering, scaling and `pca`.

        It has the retained samples, and is sparse if the input was. Without such a step, it is
        this dataset.
        """
        if (unreduced := self.unreduced) is None:
            return self
        samples = self.get_input_axis("samples")
        if not np.array_equal(unreduced.columns.retained_indices, samples.retained_indices):
            indices = unreduced.columns.expand_to_input(np.arange(unreduced.shape[1]), -1)
            unreduced = unreduced.take(columns=indices[samples.retained_indices])
        return replace(unreduced, columns=samples)

    def get_input_axis(self, axis: Axis) -> AxisMetadata:
        """Return the metadata of the genes or the samples, even if components replaced them.

        Parameters
        ----------
        axis : {"genes", "samples"}
            The axis of the input.

        Returns
        -------
        AxisMetadata
        """
        if self.components and self.components.reduced_axis == axis:
            return self.components.features
        return self.rows if axis == "genes" else self.columns

    @property
    def genes(self) -> StringArray:
        """The ids of the rows, exactly as in the input. They may repeat."""
        return self.rows.ids

    @property
    def samples(self) -> pd.DataFrame:
        """The sample sheet, indexed by sample name, in the order of the columns."""
        return self.columns.to_frame("sample")

    @property
    def annotations(self) -> pd.DataFrame:
        """The annotation columns of the input, indexed by gene id."""
        return self.rows.to_frame("id")

    @property
    def classes(self) -> "pd.Series[Any] | None":
        """The known classes of the genes, or else of the samples; `None` if neither has any."""
        for metadata in (self.rows, self.columns):
            if "class" in metadata.fields:
                return pd.Series(metadata.get("class"), index=metadata.ids, name="class")
        return None

    @property
    def times(self) -> Floats | None:
        """Each sample's time, or `None`. Times that had a unit are in hours."""
        return self.columns.get("time")

    @property
    def conditions(self) -> StringArray | None:
        """Each sample's condition, or `None`."""
        return self.columns.get("condition")

    @property
    def ledger(self) -> pd.DataFrame:
        """The exclusion log: the `axis`, `id` and `reason` of each excluded gene and sample."""
        axes: list[tuple[str, AxisMetadata]] = [
            ("genes", self.get_input_axis("genes")),
            ("samples", self.get_input_axis("samples")),
        ]
        if self.components:
            is_in_rows = self.components.reduced_axis == "genes"
            axes.append(("components", self.rows if is_in_rows else self.columns))
        entries = [
            (axis, metadata.input_ids[index], metadata.fields["reason"][index])
            for axis, metadata in axes
            for index in np.flatnonzero(metadata.reasons != "")
        ]
        return pd.DataFrame(entries, columns=["axis", "id", "reason"])

    def to_frame(self) -> pd.DataFrame:
        """Return a copy of the values as a data frame.

        Returns
        -------
        DataFrame
            Indexed by gene id, with a column for each sample.
        """
        index = pd.Index(self.genes, name="id")
        return pd.DataFrame(self.values, index=index, columns=self.columns.ids, copy=True)

    def orient_by_axis(self, axis: Axis) -> Matrix:
        """Return the matrix with the genes, or the samples, in rows.

        Parameters
        ----------
        axis : {"genes", "samples"}
            The axis to put in rows.

        Returns
        -------
        Matrix
        """
        if axis == "genes":
            return Matrix(self.storage, self.rows, self.columns, self.cells)
        storage = self.sparse or freeze_array(make_contiguous(np.asarray(self.storage).T))
        cells = map_cells(self.cells, np.transpose)
        return Matrix(storage, self.columns, self.rows, cells, axis=axis)

    def compute_sample_totals(self) -> SampleTotals:
        """Return each sample's total and its number of detected genes, without densifying.

        Missing values are ignored.

        Returns
        -------
        totals : ndarray, shape (sample_count,)
            The sum of the values.
        detected_counts : ndarray of int, shape (sample_count,)
            The number of nonzero values.
        """
        if self.sparse is not None:
            return self.sparse.sample_totals
        is_detected = (self.values > 0) | (self.values < 0)
        return SampleTotals(self.values.sum(axis=0, where=is_detected), is_detected.sum(axis=0))

    def subsample_columns(self, max_count: int) -> Self:
        """Return evenly spaced samples.

        Parameters
        ----------
        max_count : int
            The maximum number of samples.

        Returns
        -------
        Dataset
        """
        if self.shape[1] <= max_count:
            return self
        return self.take(columns=select_evenly_spaced(np.arange(self.shape[1]), max_count))

    def require_clusterable(self, axis: Axis) -> Self:
        """Check that principal components have not replaced an axis.

        Parameters
        ----------
        axis : {"genes", "samples"}
            The axis to cluster.

        Returns
        -------
        Dataset
            This dataset.

        Raises
        ------
        InputError
            If they have.
        """
        if self.components and self.components.reduced_axis == axis:
            other_axis = "samples" if axis == "genes" else "genes"
            raise InputError(
                f"the {axis} cannot be clustered, since `pca` replaced them by components. Set "
                f"`axis: {other_axis}`, or use `pca: {{reduce: {other_axis}}}`."
            )
        return self

    def with_values(self, values: Floats, *, slope: Callable[[], ArrayLike] | None = None) -> Self:
        """Return a copy with new values for the same genes and samples.

        Parameters
        ----------
        values : ndarray, shape (gene_count, sample_count)
            The new values. A C-contiguous float64 array is not copied, and becomes read-only.
        slope : callable, optional
            Returns the derivative of each new value with respect to the old one. It is called only
            after replicates are merged, to rescale their standard deviations.

        Returns
        -------
        Dataset

        Raises
        ------
        ValueError
            If the shape of `values` differs.
        InputError
            If replicates are merged and `slope` is `None`.
        """
        array = freeze_array(np.ascontiguousarray(values, dtype=np.float64))
        if array.shape != self.shape:
            raise ValueError(f"the new values have shape {array.shape}, not {self.shape}")
        cells = dict(self.cells)
        if "spread" in cells:
            if slope is None:
                raise InputError(
                    "this step cannot rescale the standard deviations of replicates. "
                    "Put it before `replicates`."
                )
            cells["spread"] = freeze_array(cells["spread"] * np.abs(slope()))
        return replace(self, storage=array, cells=cells)

    def with_notes(self, *messages: str) -> Self:
        """Return a copy with further messages for the user.

        Parameters
        ----------
        *messages : str
            Appended to `notes`.

        Returns
        -------
        Dataset
        """
        return replace(self, notes=self.notes + messages)

    def __repr__(self) -> str:
        gene_count, sample_count = self.shape
        reduced_axis = self.components and self.components.reduced_axis
        rows = format_count(gene_count, "component" if reduced_axis == "genes" else "gene")
        columns = format_count(sample_count, "component" if reduced_axis == "samples" else "sample")
        parts = [f"{rows} x {columns}"]
        if self.sparse is not None:
            parts.append("sparse")
        elif missing_count := int(np.isnan(self.values).sum()):
            parts.append(format_count(missing_count, "missing value"))
        if self.steps:
            parts.append(f"after {format_list((step.name for step in self.steps), 20)}")
        return f"<Dataset: {', '.join(parts)}>"


def _convert_sparse_matrix(matrix: Any) -> SparseValues | Floats:
    """Return the storage for a SciPy matrix of genes x samples: dense if it stores NaN."""
    try:
        return SparseValues.from_matrix(matrix.T)
    except MissingValueError:
        required_bytes = (8 + matrix.dtype.itemsize) * matrix.shape[0] * matrix.shape[1]
        remedy = "Replace its NaN entries by 0, so that it can stay sparse."
        require_memory(Need(required_bytes, remedy), "a sparse matrix with missing values")
        return freeze_array(np.ascontiguousarray(matrix.toarray(order="C"), np.float64))

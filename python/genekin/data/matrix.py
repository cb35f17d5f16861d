"""A matrix of values with the metadata of both axes."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from genekin import kernel
from genekin.data.axis_metadata import AxisMetadata
from genekin.data.sparse import SparseValues
from genekin.kernel.copying import (
    PermutedRows,
    has_missing_values,
    is_known_complete,
    make_contiguous,
    take_rows,
)
from genekin.runtime.arrays import BoolArray, Floats, IntArray, freeze_array
from genekin.runtime.locks import cached_property

Axis = Literal["genes", "samples"]
"""The name of an axis of a dataset."""

_ClassT = TypeVar("_ClassT", bound=type[Any])


def accept_values_keyword(cls: _ClassT) -> _ClassT:
    """Make `values=` an alias of `storage=`, in the constructor and in `dataclasses.replace`.

    `values` cannot be the field: `replace` reads every field, and would densify sparse data.
    """
    initialize = cls.__init__

    @functools.wraps(initialize)
    def initialize_with_alias(self: object, *arguments: object, **keywords: object) -> None:
        if "values" in keywords:
            keywords["storage"] = keywords.pop("values")
        initialize(self, *arguments, **keywords)

    cls.__init__ = initialize_with_alias
    return cls


@accept_values_keyword
@dataclass(frozen=True, eq=False)
class Matrix:
    """An immutable matrix with axis metadata. An algorithm receives one and clusters its rows.

    Parameters
    ----------
    storage : ndarray of shape (row_count, column_count), or SparseValues
        The values. The keyword `values` is an alias.
    rows, columns : AxisMetadata
        The metadata of each axis.
    cells : mapping of str to ndarray, optional
        Further arrays with the shape of `values`.
    axis : {"genes", "samples"}, default "genes"
        What the rows are.

    Examples
    --------
    >>> from genekin.plugin import Dataset
    >>> matrix = Dataset.of([[1, 2, 3], [4, 5, 6]]).take(columns=[0, 2])
    >>> matrix.shape, matrix.axis
    ((2, 2), 'genes')
    """

    storage: Floats | SparseValues | PermutedRows
    """The values as they are stored. Read them through `values`, `lazy_values` or `sparse`."""
    rows: AxisMetadata
    """The ids and metadata of the rows."""
    columns: AxisMetadata
    """The ids and metadata of the columns."""
    cells: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    """Arrays with the shape of `values`: `spread` (the replicates' sample standard deviation) and
    `counts` (their number) after replicates are merged, `imputed` (a mask) after imputation, and
    `read_counts` (the raw values) after counts are normalized."""
    axis: Axis = field(default="genes", kw_only=True)
    """What the rows are."""

    @cached_property
    def values(self) -> Floats:
        """Dense, read-only and C-contiguous. NaN is a missing value.

        Sparse data are densified on first access, or raise `InputError` if that would not fit.
        """
        if isinstance(self.storage, SparseValues):
            return freeze_array(self.storage.to_dense(transpose=self.axis == "genes"))
        array = np.asarray(self.storage)
        is_column_major = array.flags.f_contiguous and not array.flags.c_contiguous
        return freeze_array(make_contiguous(array)) if is_column_major else array

    @property
    def lazy_values(self) -> Floats | PermutedRows:
        """`values`, for a kernel function. It avoids the sorted copy that `sort_rows` implies."""
        return self.storage if isinstance(self.storage, PermutedRows) else self.values

    @property
    def sparse(self) -> SparseValues | None:
        """The sparse values, always as samples x genes; `None` if the data are dense."""
        return self.storage if isinstance(self.storage, SparseValues) else None

    def densify(self) -> Self:
        """Return the matrix with dense storage.

        Returns
        -------
        Matrix

        Raises
        ------
        InputError
            If the dense values do not fit in memory.
        """
        if self.sparse is None:
            return self
        values = self.sparse.to_dense(transpose=self.axis == "genes")
        return replace(self, storage=freeze_array(values))

    @property
    def has_missing_values(self) -> bool:
        """Whether any value is NaN."""
        return self.sparse is None and has_missing_values(self.lazy_values)

    @property
    def column_axis(self) -> Axis:
        """What the columns are."""
        return "samples" if self.axis == "genes" else "genes"

    def orient_by_gene(self, array: NDArray[Any]) -> NDArray[Any]:
        """Convert between the orientation of `values` and that with genes in rows.

        Parameters
        ----------
        array : ndarray
            In either orientation.

        Returns
        -------
        ndarray
            `array` if the rows are genes, and otherwise its transpose.
        """
        return array if self.axis == "genes" else array.T

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and of columns."""
        return len(self.rows.retained_indices), len(self.columns.retained_indices)

    @property
    def empty_rows(self) -> BoolArray:
        """A mask of the rows in which every value is missing."""
        if self.sparse is not None or is_known_complete(self.lazy_values):
            return np.zeros(self.shape[0], bool)
        mask: BoolArray = np.isnan(self.values[:, 0])
        mask[mask] = np.isnan(self.values[mask]).all(axis=1)
        return mask

    @property
    def observed(self) -> Floats:
        """The values, with NaN for those that were imputed."""
        is_imputed = self.cells.get("imputed")
        return self.values if is_imputed is None else np.where(is_imputed, np.nan, self.values)

    def compute_cluster_means(self, labels: IntArray, cluster_count: int) -> Floats:
        """Return each cluster's mean row, without densifying.

        Parameters
        ----------
        labels : ndarray of int, shape (row_count,)
            From 0, and negative for a row in no cluster.
        cluster_count : int
            More than the largest label.

        Returns
        -------
        ndarray, shape (cluster_count, column_count)
            NaN where a cluster has no value.
        """
        if (sparse := self.sparse) is None:
            return kernel.compute_cluster_means(self.values, labels, cluster_count)
        means = np.full((cluster_count, self.shape[1]), np.nan)
        for label in np.unique(labels[labels >= 0]):
            is_member = labels == label
            if self.axis == "samples":
                means[label] = sparse.take(samples=is_member).gene_moments.means
            else:
                means[label] = sparse.take(genes=is_member).sample_totals.totals / is_member.sum()
        return means

    def describe_value(self, row: int, column: int) -> str:
        """Describe one value and its location, for a message.

        Parameters
        ----------
        row, column : int
            Indices of `values`.

        Returns
        -------
        str
            Such as "'TP53' in 'control' is -1".
        """
        location = f"{self.rows.ids[row]!r} in {self.columns.ids[column]!r}"
        value = self.take(np.array([row]), np.array([column])).values[0, 0]
        return f"{location} is {value:g}"

    def take(
        self, rows: IntArray | BoolArray | None = None, columns: IntArray | BoolArray | None = None
    ) -> Self:
        """Return a submatrix, without recording an exclusion.

        Parameters
        ----------
        rows, columns : ndarray of int or bool, optional
            Indices or a mask; by default all.

        Returns
        -------
        Matrix
        """

        def select_values(array: NDArray[Any]) -> NDArray[Any]:
            array = array if rows is None else take_rows(array, rows)
            # Advanced indexing would return column-major memory, and so require a second copy.
            return array if columns is None else array.take(np.arange(array.shape[1])[columns], 1)

        samples, genes = (columns, rows) if self.axis == "genes" else (rows, columns)
        sparse = self.sparse and self.sparse.take(samples, genes)
        return replace(
            self,
            storage=sparse or freeze_array(make_contiguous(select_values(self.values))),
            rows=self.rows if rows is None else self.rows.take(rows),
            columns=self.columns if columns is None else self.columns.take(columns),
            cells=map_cells(self.cells, select_values),
        )

    def without_rows(
        self, which: BoolArray, reason: str, *, is_expressed: BoolArray | bool = False
    ) -> Self:
        """Return a copy without the rows where `which` is true.

        Parameters
        ----------
        which : ndarray of bool, shape (row_count,)
            Mask of the rows to exclude.
        reason : str
            Recorded in `Dataset.ledger` for each excluded row.
        is_expressed : bool or ndarray of bool, shape (row_count,)
            True for genes that are excluded as flat or unselected, rather than as unexpressed or
            unmeasured. They stay in the background of enrichment tests, unless they have no value
            above the detection floor or, after a step, prove to be weakly expressed.

        Returns
        -------
        Matrix
            The retained rows.

        Examples
        --------
        >>> from genekin.plugin import Dataset
        >>> data = Dataset.of([[1, 1], [2, 5]], genes=["ACTB", "FOS"])
        >>> data.without_rows(data.values.std(axis=1) == 0, "constant").ledger
            axis    id    reason
        0  genes  ACTB  constant
        """
        if not which.any():
            return self
        rows = self.rows.exclude(which, reason)
        if self.axis == "genes" and (mask := which & is_expressed).any():
            rows = rows.mark_expressed(
                self.rows.retained_indices[mask & ~self._find_undetected_rows()]
            )
        return replace(self.take(rows=~which), rows=rows)

    def _find_undetected_rows(self) -> BoolArray:
        """Return a mask of the rows that are empty, or at the detection floor in every column.

        Zero counts stay the minimum of their column through normalization and logarithms. A
        nonzero minimum that only one row has is no floor.
        """
        if self.sparse is not None:
            return np.asarray(self.sparse.gene_moments.detected_counts == 0)
        floors = np.fmin.reduce(self.values, axis=0)
        is_at_floor = ~(self.values > floors).any(axis=1) & ~self.empty_rows
        is_floor = is_at_floor.sum() > 1 or not np.nan_to_num(floors).any()
        mask: BoolArray = self.empty_rows | (is_at_floor & is_floor)
        return mask

    def without_columns(self, mask: BoolArray, reason: str) -> Self:
        """Return a copy without the columns where `mask` is true.

        Parameters
        ----------
        mask : ndarray of bool, shape (column_count,)
            Mask of the columns to exclude.
        reason : str
            Recorded in `Dataset.ledger` for each excluded column.

        Returns
        -------
        Matrix
            The retained columns.
        """
        if not mask.any():
            return self
        return replace(self.take(columns=~mask), columns=self.columns.exclude(mask, reason))


def map_cells(
    cells: Mapping[str, NDArray[Any]], function: Callable[[NDArray[Any]], NDArray[Any]]
) -> dict[str, NDArray[Any]]:
    """Apply `function` to each array of `Matrix.cells`."""
    return {name: freeze_array(make_contiguous(function(array))) for name, array in cells.items()}


def permute_rows(matrix: Matrix, order: IntArray) -> Matrix:
    """Return `matrix.take(order)`. Dense values are copied only when they are first read."""
    if matrix.sparse is not None:
        return matrix.take(order)
    return replace(
        matrix,
        storage=PermutedRows(matrix.values, order),
        rows=matrix.rows.take(order),
        cells=map_cells(matrix.cells, lambda array: take_rows(array, order)),
    )

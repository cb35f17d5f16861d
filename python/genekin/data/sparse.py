"""Sparse values: a CSR matrix of samples x genes, with lazy selection, scaling and logarithm."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from genekin import _core
from genekin.data.csr import Csr, CsrSource, validate_csr
from genekin.errors import InputError, format_count
from genekin.kernel.conversion import as_floats, translate_kernel_errors
from genekin.runtime.arrays import BoolArray, Floats, IntArray, freeze_array
from genekin.runtime.locks import cached_property
from genekin.runtime.memory import Need, require_memory
from genekin.runtime.parallel import get_thread_pool

if TYPE_CHECKING:
    from scipy.sparse import csr_array

DENSE_REMEDY = (
    "Reduce the data first, with steps that keep them sparse: `counts` (for raw counts), "
    "`filter: {top_overdispersed: 2000}` and `pca`, in this order."
)

_BLOCK_ENTRY_COUNT = 1 << 21
# An index and a value in double precision, in a vector that may have twice their capacity.
_MATERIALIZED_ENTRY_BYTES = 24


class GeneMoments(NamedTuple):
    """Statistics of each retained gene over the retained samples, including the zeros."""

    detected_counts: IntArray
    """The number of nonzero values."""
    means: Floats
    variances: Floats
    """With the divisor n - 1; 0 for a single sample."""


class SampleTotals(NamedTuple):
    """Statistics of each retained sample over the retained genes."""

    totals: Floats
    detected_counts: IntArray
    """The number of nonzero values."""


@dataclass(frozen=True, eq=False, repr=False)
class SparseValues:
    """An immutable sparse matrix of samples x genes, with no missing value.

    It is a view of a shared CSR matrix. Selecting, dividing by size factors and taking
    log2(1 + x) only record lazy state, which the kernel applies while it reads each row. Create
    one with `from_matrix`, or get it from `Matrix.sparse`.

    Parameters
    ----------
    source : CsrSource
        The stored matrix.
    sample_indices, gene_indices : ndarray of int64
        The stored row of each retained sample, and the stored column of each retained gene.
    size_factors : ndarray, shape (sample_count,)
        The divisor of each retained sample.
    is_logged : bool, default False
        Whether log2(1 + x) follows the division.

    Examples
    --------
    >>> from genekin.plugin import SparseValues
    >>> values = SparseValues.from_matrix([[0, 6], [1, 0]]).divide_samples([2, 1]).take_log()
    >>> values.to_dense().tolist()
    [[0.0, 2.0], [1.0, 0.0]]
    """

    source: CsrSource
    """The stored matrix, without the lazy state."""
    sample_indices: NDArray[np.int64]
    """The stored row of each retained sample."""
    gene_indices: NDArray[np.int64]
    """The stored column of each retained gene. None repeats."""
    size_factors: Floats
    """The divisor of each retained sample."""
    is_logged: bool = False
    """Whether log2(1 + x) follows the division."""

    @classmethod
    def from_matrix(cls, matrix: Any) -> Self:
        """Wrap a matrix of samples x genes.

        Parameters
        ----------
        matrix : scipy.sparse matrix or array, or array_like
            It is never modified. A CSR matrix with sorted, distinct indices is not copied if its
            dtype is float32, float64, int32, int64, uint16 or uint32; do not modify it afterwards.

        Returns
        -------
        SparseValues

        Raises
        ------
        InputError
            If the matrix is not two-dimensional, not real or inconsistent, or if it stores NaN.
        """
        from scipy import sparse

        matrix = matrix if sparse.issparse(matrix) else np.asarray(matrix)
        if matrix.ndim != 2 or matrix.dtype.kind not in "biuf":
            raise InputError(
                f"expected a matrix of real numbers, not shape {matrix.shape} of {matrix.dtype}"
            )
        if getattr(matrix, "format", None) != "csr":
            entry_count = matrix.nnz if sparse.issparse(matrix) else np.count_nonzero(matrix)
            remedy = "Store it with the samples as the compressed axis: CSR for an AnnData."
            required_bytes = entry_count * (4 + matrix.dtype.itemsize)
            require_memory(Need(required_bytes, remedy), "converting the sparse matrix")
            matrix = sparse.csr_array(matrix)
        csr, (sample_count, gene_count) = validate_csr(matrix), map(int, matrix.shape)
        return cls(
            CsrSource(csr, (sample_count, gene_count)),
            freeze_array(np.arange(sample_count, dtype=np.int64)),
            freeze_array(np.arange(gene_count, dtype=np.int64)),
            freeze_array(np.ones(sample_count)),
        )

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of retained samples and of retained genes."""
        return len(self.sample_indices), len(self.gene_indices)

    @property
    def csr(self) -> Csr:
        """The stored `indptr`, `indices` and `data`, without the lazy state."""
        return self.source.load_csr()

    @property
    def nbytes(self) -> int:
        """The size of the stored arrays, which all views share."""
        return self.csr.indptr.nbytes + self.csr.indices.nbytes + self.csr.data.nbytes

    @cached_property
    def gene_map(self) -> NDArray[np.int32]:
        """The retained index of each stored column, or -1."""
        gene_map = np.full(self.source.shape[1], -1, np.int32)
        gene_map[self.gene_indices] = np.arange(len(self.gene_indices))
        return freeze_array(gene_map)

    @cached_property
    def gene_moments(self) -> GeneMoments:
        """Each gene's `detected_counts` (of nonzero values), `means` and sample `variances`."""
        counts, means, squares = self._call_kernel(_core.compute_sparse_gene_moments).T
        arrays = counts.astype(np.int64), means.copy(), squares / max(self.shape[0] - 1, 1)
        return GeneMoments(*map(freeze_array, arrays))

    @cached_property
    def sample_totals(self) -> SampleTotals:
        """Each sample's `totals` and `detected_counts` (of nonzero values)."""
        totals, counts = self._call_kernel(_core.compute_sparse_sample_totals).T
        return SampleTotals(freeze_array(totals.copy()), freeze_array(counts.astype(np.int64)))

    def take(
        self,
        samples: IntArray | BoolArray | None = None,
        genes: IntArray | BoolArray | None = None,
    ) -> Self:
        """Return a submatrix. Only a repeated gene requires a copy.

        Parameters
        ----------
        samples, genes : ndarray of int or bool, optional
            Indices or a mask; by default all.

        Returns
        -------
        SparseValues
        """
        sample_indices, gene_indices = self.sample_indices, self.gene_indices
        size_factors = self.size_factors
        if samples is not None:
            sample_indices = freeze_array(sample_indices[samples])
            size_factors = freeze_array(size_factors[samples])
        if genes is not None:
            gene_indices = freeze_array(gene_indices[genes])
        if len(np.unique(gene_indices)) < len(gene_indices):
            return self.from_matrix(self.take(samples).to_csr()[:, genes])
        subset = replace(
            self,
            sample_indices=sample_indices,
            size_factors=size_factors,
            gene_indices=gene_indices,
        )
        # Selection along one axis leaves the cached statistics of its entries valid.
        for name, selection, is_valid in (
            ("gene_moments", genes, np.array_equal(sample_indices, self.sample_indices)),
            ("sample_totals", samples, np.array_equal(gene_indices, self.gene_indices)),
        ):
            if is_valid and (cached := vars(self).get(name)):
                index = slice(None) if selection is None else selection
                vars(subset)[name] = cached._make(freeze_array(array[index]) for array in cached)
        return subset

    def divide_samples(self, size_factors: Floats) -> Self:
        """Divide each sample by a factor. Only logged values require a copy.

        Parameters
        ----------
        size_factors : array_like, shape (sample_count,)
            Positive and finite.

        Returns
        -------
        SparseValues
        """
        values = self.from_matrix(self.to_csr()) if self.is_logged else self
        return replace(values, size_factors=freeze_array(values.size_factors * size_factors))

    def take_log(self) -> Self:
        """Return log2(1 + x) of each value x, which must exceed -1.

        Returns
        -------
        SparseValues
        """
        return replace(self.from_matrix(self.to_csr()) if self.is_logged else self, is_logged=True)

    def iter_sample_blocks(self) -> "Iterator[tuple[int, csr_array]]":
        """Iterate over blocks of consecutive samples, with the lazy state applied.

        Yields
        ------
        start : int
            The index of the block's first sample. It does not depend on the thread count.
        block : scipy.sparse.csr_array, shape (block_size, gene_count)
            Canonical, in float64, with about two million entries at most and no stored zero.
        """
        entry_counts = np.diff(self.csr.indptr)[self.sample_indices].astype(np.int64)
        block_numbers = (np.cumsum(entry_counts) - entry_counts) // _BLOCK_ENTRY_COUNT
        starts = np.flatnonzero(np.diff(block_numbers, prepend=-1)).tolist()
        for start, stop in zip(starts, [*starts[1:], self.shape[0]], strict=False):
            yield start, self.take(np.arange(start, stop))._materialize()

    def to_csr(self) -> "csr_array":
        """Return a copy with the lazy state applied.

        Returns
        -------
        scipy.sparse.csr_array, shape (sample_count, gene_count)

        Raises
        ------
        InputError
            If the copy does not fit in memory.
        """
        required_bytes = _MATERIALIZED_ENTRY_BYTES * int(self.sample_totals.detected_counts.sum())
        require_memory(Need(required_bytes, DENSE_REMEDY), "a copy of the sparse matrix")
        return self._materialize()

    def to_dense(self, *, transpose: bool = False) -> Floats:
        """Return a dense, C-contiguous copy with the lazy state applied.

        Parameters
        ----------
        transpose : bool, default False
            Whether to put the genes in rows.

        Returns
        -------
        ndarray, shape (sample_count, gene_count) or its transpose

        Raises
        ------
        InputError
            If the copy does not fit in memory.
        """
        sample_count, gene_count = self.shape
        shape_text = f"{format_count(gene_count, 'gene')} x {format_count(sample_count, 'sample')}"
        require_memory(
            Need(8 * sample_count * gene_count, DENSE_REMEDY), f"a dense copy of {shape_text}"
        )
        if not transpose:
            return as_floats(self._call_kernel(_core.densify_sparse))
        dense = np.zeros((gene_count, sample_count))
        for start, block in self.iter_sample_blocks():
            entries = block.tocoo(copy=False)
            dense[entries.col, start + entries.row] = entries.data
        return dense

    def compute_gene_ranges(self) -> tuple[Floats, Floats]:
        """Return each gene's extreme values, including the zeros.

        Returns
        -------
        minima, maxima : ndarray, shape (gene_count,)
        """
        minima, maxima = self._call_kernel(_core.compute_sparse_gene_ranges).T
        return minima, maxima

    def count_at_least(self, level: float) -> IntArray:
        """Count the samples in which each gene reaches a level.

        Parameters
        ----------
        level : float
            The smallest value that is counted.

        Returns
        -------
        ndarray of int, shape (gene_count,)
        """
        return np.asarray(self._call_kernel(_core.count_sparse_at_least, level))

    def find_outside(self, lower: float, upper: float) -> tuple[int, int, int] | None:
        """Find the values outside an interval that contains 0.

        Parameters
        ----------
        lower, upper : float
            The inclusive bounds.

        Returns
        -------
        (gene, sample, value_count), or None
            The indices of the first such value, by gene and then by sample, and their number.
        """
        with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
            bounds = np.array(self.csr[3:]) / self.size_factors.min(initial=np.inf)
            minimum, maximum = np.log2(1 + bounds) if self.is_logged else bounds
        if lower <= minimum and maximum <= upper:
            return None
        locations, value_count = [], 0
        for start, block in self.iter_sample_blocks():
            entries = block.tocoo(copy=False)
            if (is_outside := ~((entries.data >= lower) & (entries.data <= upper))).any():
                genes, samples = entries.col[is_outside], entries.row[is_outside]
                locations.append((int(genes.min()), start + int(samples[genes.argmin()])))
                value_count += len(genes)
        return (*min(locations), value_count) if locations else None

    def multiply(self, weights: Floats) -> Floats:
        """Return the matrix product with `weights`.

        Parameters
        ----------
        weights : ndarray, shape (gene_count, column_count)
            Dense.

        Returns
        -------
        ndarray, shape (sample_count, column_count)
        """
        return as_floats(self._call_kernel(_core.multiply_sparse, as_floats(weights)))

    def compute_gram(self) -> Floats:
        """Return the inner products of the genes, from one pass over the samples.

        Returns
        -------
        ndarray, shape (gene_count, gene_count)
        """
        return as_floats(self._call_kernel(_core.compute_sparse_gram))

    def multiply_gram(self, vector: Floats) -> Floats:
        """Return `compute_gram() @ vector`, without forming that matrix.

        Parameters
        ----------
        vector : ndarray, shape (gene_count,)
            Dense.

        Returns
        -------
        ndarray, shape (gene_count,)
        """
        return as_floats(self._call_kernel(_core.multiply_sparse_gram, as_floats(vector)))

    def _materialize(self) -> "csr_array":
        from scipy.sparse import csr_array

        indptr, indices, data = self._call_kernel(_core.materialize_sparse)
        if len(data) <= np.iinfo(np.int32).max:
            indptr = indptr.astype(np.int32)  # SciPy would otherwise widen `indices`
        matrix = csr_array((data, indices, indptr), shape=self.shape)
        if (np.diff(self.gene_indices) < 0).any():
            matrix.sort_indices()
        return matrix

    def _call_kernel(self, function: Callable[..., Any], *arguments: object) -> Any:
        # An error of a deferred load would reach the caller as a TypeError of the binding.
        self.source.load_csr()
        with translate_kernel_errors():
            return function(get_thread_pool(), self, *arguments)

    def __repr__(self) -> str:
        return f"<SparseValues: {self.shape[0]:,} samples x {self.shape[1]:,} genes>"

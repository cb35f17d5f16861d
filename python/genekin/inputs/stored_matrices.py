"""Loads a matrix from an HDF5 or Zarr array in blocks, so that no second copy is allocated.

The arrays are used through `shape`, `dtype` and slices, so neither library is imported.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike, NDArray

from genekin.errors import InputError
from genekin.runtime.arrays import Floats
from genekin.runtime.memory import LARGE_FILE_REMEDY, Need, require_memory
from genekin.runtime.parallel import run_all, stop_if_asked

_BLOCK_VALUE_COUNT = 2**20
# The blocks that are being read, and the ids and annotations that the caller then converts.
_BUFFER_BYTES, _BYTES_PER_ID = 40e6, 150
_MAX_INT32 = 2**31 - 1
# A dense matrix becomes sparse at this density or less, unless it is small or has few samples.
_MAX_SPARSE_DENSITY = 0.25
_MIN_SPARSE_SAMPLE_COUNT = 100
_MIN_SPARSE_VALUE_COUNT = 10**6
_DENSITY_PROBE_COUNT = 16


def _select_value_dtype(stored_dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Return an exact dtype that `SparseValues` does not need to convert."""
    if stored_dtype.kind in "bu" and stored_dtype.itemsize <= 2:
        return np.dtype(np.uint16)
    if stored_dtype.itemsize < 4:
        return np.dtype(np.float32)
    if stored_dtype.kind == "u" and stored_dtype.itemsize == 8:
        return np.dtype(np.float64)
    return stored_dtype.newbyteorder("=")


def load_compressed_matrix(
    group: Any, shape: tuple[int, int], layout: Literal["csr", "csc"], name: str
) -> Any:
    """Load a sparse matrix from a group of an HDF5 file.

    Parameters
    ----------
    group : h5py.Group
        It has the arrays `data`, `indices` and `indptr`.
    shape : (int, int)
        The declared numbers of samples and of genes.
    layout : {"csr", "csc"}
        Whether `indptr` delimits samples or genes.
    name : str
        The name of the matrix in error messages.

    Returns
    -------
    scipy.sparse.csr_array or scipy.sparse.csc_array
        With sorted indices.

    Raises
    ------
    InputError
        If the arrays are inconsistent with each other or with `shape`, or do not fit in memory.
    """
    from scipy import sparse

    def build_error(cause: str) -> InputError:
        return InputError(f"{name} is corrupt: {cause}. Write or download the file again.")

    major_count, minor_count = shape if layout == "csr" else shape[::-1]
    for key, kinds in ("data", "biuf"), ("indices", "iu"), ("indptr", "iu"):
        if key not in group or len(group[key].shape) != 1 or group[key].dtype.kind not in kinds:
            raise build_error(f"`{key}` is absent, or is not a vector of the expected type")
    data, indices, indptr = group["data"], group["indices"], group["indptr"]
    value_count = data.shape[0]
    if indices.shape[0] != value_count:
        raise build_error(f"it has {value_count:,} values and {indices.shape[0]:,} indices")
    if indptr.shape[0] != major_count + 1:
        raise build_error(
            f"`indptr` has {indptr.shape[0]:,} entries, but the shape {shape} requires "
            f"{major_count + 1:,}"
        )
    index_dtype = np.dtype(np.int32 if max(value_count, *shape) <= _MAX_INT32 else np.int64)
    value_dtype = _select_value_dtype(data.dtype)
    required_bytes = value_count * (value_dtype.itemsize + index_dtype.itemsize)
    required_bytes *= 2 if layout == "csc" else 1  # `Dataset.of` converts it
    required_bytes += _BUFFER_BYTES + _BYTES_PER_ID * sum(shape)
    require_memory(Need(required_bytes, LARGE_FILE_REMEDY), f"reading {name}")
    offsets = np.asarray(indptr[:], np.int64)
    if offsets[0] != 0 or offsets[-1] != value_count or (np.diff(offsets) < 0).any():
        raise build_error(f"`indptr` does not increase from 0 to the {value_count:,} values")

    def check_indices(block: NDArray[Any]) -> None:
        if block.min() < 0 or block.max() >= minor_count:
            raise build_error(f"`indices` has a value outside the shape {shape}")

    arrays = (
        _load_vector(data, value_dtype),
        _load_vector(indices, index_dtype, check_indices),
        offsets.astype(index_dtype),
    )
    matrix = (sparse.csr_array if layout == "csr" else sparse.csc_array)(arrays, shape=shape)
    matrix.sort_indices()
    return matrix


def _list_block_ranges(stored: Any) -> list[slice]:
    """Return ranges of rows. They end at chunk boundaries, so that no chunk is inflated twice."""
    row_count, row_length = stored.shape[0], math.prod(stored.shape[1:])
    chunks = getattr(stored, "chunks", None)
    chunk_rows = chunks[0] if chunks and isinstance(chunks[0], int) else 1
    step = chunk_rows * max(1, _BLOCK_VALUE_COUNT // max(1, chunk_rows * row_length))
    return [slice(start, min(start + step, row_count)) for start in range(0, row_count, step)]


def _iterate_blocks(stored: Any) -> Iterator[tuple[slice, NDArray[Any]]]:
    for block_range in _list_block_ranges(stored):
        stop_if_asked()
        yield block_range, np.asarray(stored[block_range])


def _load_vector(
    stored: Any, dtype: DTypeLike, check_block: Callable[[NDArray[Any]], None] | None = None
) -> NDArray[Any]:
    """Load the blocks of a vector in parallel. `check_block` sees each before its conversion."""
    values = np.empty(stored.shape[0], dtype)

    def load_block(block_range: slice) -> None:
        block = stored[block_range]
        if check_block:
            check_block(block)
        values[block_range] = block

    run_all(load_block, _list_block_ranges(stored), "reading")
    return values


def load_dense_transposed(stored: Any, name: str) -> Floats:
    """Return the transpose of a dense array as C-contiguous float64."""
    sample_count, gene_count = stored.shape
    require_memory(Need(8 * sample_count * gene_count, LARGE_FILE_REMEDY), f"reading {name}")
    values = np.empty((gene_count, sample_count))
    for block_range, block in _iterate_blocks(stored):
        try:
            values[:, block_range] = block.T
        except (TypeError, ValueError) as error:
            raise InputError(f"{name} has a non-numeric matrix: {error}") from None
    return values


def load_as_sparse(stored: Any, name: str) -> Any | None:
    """Return a large dense array of mostly zeros as CSR; otherwise `None`."""
    from scipy import sparse

    row_count, column_count = stored.shape
    if stored.dtype.kind == "O":
        return None
    if row_count < _MIN_SPARSE_SAMPLE_COUNT or row_count * column_count < _MIN_SPARSE_VALUE_COUNT:
        return None
    probe_rows = np.linspace(0, row_count - 1, _DENSITY_PROBE_COUNT).astype(int).tolist()
    density = float(np.mean([np.mean(np.asarray(stored[row]) != 0) for row in probe_rows]))
    if density > _MAX_SPARSE_DENSITY:
        return None
    value_dtype = _select_value_dtype(stored.dtype)
    blocks, remaining_count = [], row_count * column_count
    for _, block in _iterate_blocks(stored):
        # The estimate covers the unread rows, so it is repeated in case the probes were atypical.
        required_bytes = (4 + value_dtype.itemsize) * density * remaining_count
        require_memory(Need(required_bytes, LARGE_FILE_REMEDY), f"reading {name}")
        flat_indices = np.flatnonzero(block != 0)
        values = block.ravel()[flat_indices].astype(value_dtype, copy=False)
        if np.isnan(values).any():
            return None
        offsets = np.searchsorted(flat_indices, np.arange(len(block) + 1) * column_count)
        indices = (flat_indices % column_count).astype(np.int32)
        blocks.append(sparse.csr_array((values, indices, offsets.astype(np.int32)), block.shape))
        remaining_count -= block.size
    return stack_sparse_rows(blocks)


def stack_sparse_rows(blocks: list[Any]) -> Any:
    """Stack CSR matrices vertically, and release each one as soon as it is copied.

    Parameters
    ----------
    blocks : list of scipy.sparse.csr_array
        They have the same number of columns. The list is emptied.

    Returns
    -------
    scipy.sparse.csr_array
    """
    from scipy import sparse

    shape = sum(block.shape[0] for block in blocks), blocks[0].shape[1]
    value_count = sum(block.nnz for block in blocks)
    index_dtype: DTypeLike = np.int32 if max(value_count, *shape) <= _MAX_INT32 else np.int64
    offsets = np.zeros(shape[0] + 1, index_dtype)
    np.cumsum(np.concatenate([np.diff(block.indptr) for block in blocks]), out=offsets[1:])
    # The pages of these arrays become resident only as they are written.
    values = np.empty(value_count, np.result_type(*{block.dtype for block in blocks}))
    indices = np.empty(value_count, index_dtype)
    stop = value_count
    while blocks:
        block = blocks.pop()
        start = stop - block.nnz
        values[start:stop], indices[start:stop] = block.data, block.indices
        stop = start
    return sparse.csr_array((values, indices, offsets), shape=shape)

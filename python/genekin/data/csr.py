"""Validates, stores and hashes the arrays of a CSR matrix."""

import hashlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from genekin import _core
from genekin.errors import InputError
from genekin.kernel.conversion import translate_kernel_errors
from genekin.runtime.arrays import IntArray, freeze_array
from genekin.runtime.locks import cached_property
from genekin.runtime.memory import Need, require_memory
from genekin.runtime.parallel import get_thread_pool, run_all

_KERNEL_VALUE_DTYPES = tuple(map(np.dtype, ("f4", "f8", "i4", "i8", "u2", "u4")))
_KERNEL_INDEX_DTYPES = np.dtype("i4"), np.dtype("i8")
_HASHED_CHUNK_BYTES = 1 << 26


class Csr(NamedTuple):
    """The read-only arrays of a canonical CSR matrix of samples x genes, without NaN."""

    indptr: IntArray
    indices: IntArray
    data: NDArray[Any]
    minimum: float
    """The smallest stored value, or 0 if that is smaller."""
    maximum: float
    """The largest stored value, or 0 if that is larger."""


class CsrSource:
    """The stored matrix that all views of it share.

    Parameters
    ----------
    csr : Csr or callable
        The arrays, or a function that loads them on first use.
    shape : (int, int)
        The numbers of samples and of genes.
    input_checksum : str, optional
        Identifies the input files and options that the matrix was read from. A run sets it, since
        it has hashed those files already.
    """

    def __init__(
        self,
        csr: Csr | Callable[[], Csr],
        shape: tuple[int, int],
        input_checksum: str | None = None,
    ) -> None:
        self._csr, self.shape, self.input_checksum = csr, shape, input_checksum

    def load_csr(self) -> Csr:
        """Return the arrays."""
        if callable(self._csr):
            self._csr = self._csr()
        return self._csr

    def compute_checksum(self) -> str:
        """Return `input_checksum`, or else a hash of the arrays, which is computed once."""
        return self.input_checksum or self._content_checksum

    @cached_property
    def _content_checksum(self) -> str:
        arrays = self.load_csr()[:3]
        chunks = [
            array.view(np.uint8)[start : start + _HASHED_CHUNK_BYTES].data
            for array in arrays
            for start in range(0, array.nbytes, _HASHED_CHUNK_BYTES)
        ]
        digests = run_all(lambda chunk: hashlib.sha256(chunk).digest(), chunks, "checksum")
        layout = repr((self.shape, [array.dtype.str for array in arrays])).encode()
        return hashlib.sha256(b"".join([layout, *digests])).hexdigest()[:32]


class MissingValueError(InputError):
    """A sparse matrix stores NaN, which `SparseValues` cannot represent."""


def validate_csr(matrix: Any) -> Csr:
    """Return the arrays of a SciPy CSR matrix, copied only if the kernel cannot read them."""

    def to_view(array: NDArray[Any], dtypes: tuple[Any, ...], fallback: Any) -> NDArray[Any]:
        dtype = array.dtype if array.dtype in dtypes else fallback
        return freeze_array(np.require(array, dtype, ["C_CONTIGUOUS", "ALIGNED"]).view())

    fallback_dtype = np.float32 if matrix.dtype.itemsize <= 2 else np.float64
    csr = Csr(
        to_view(matrix.indptr, _KERNEL_INDEX_DTYPES, np.int64),
        to_view(matrix.indices, _KERNEL_INDEX_DTYPES, np.int64),
        to_view(matrix.data, _KERNEL_VALUE_DTYPES, fallback_dtype),
        0,
        0,
    )
    with translate_kernel_errors():
        is_canonical, has_valid_indices, has_nan, minimum, maximum = _core.inspect_csr(
            get_thread_pool(), csr, matrix.shape[1]
        )
    if not has_valid_indices or len(csr.indptr) != matrix.shape[0] + 1:
        raise InputError(f"the sparse matrix has an index outside its shape {matrix.shape}")
    if has_nan:
        raise MissingValueError("a sparse matrix cannot have missing values (NaN)")
    if is_canonical:
        return csr._replace(minimum=minimum, maximum=maximum)
    remedy = "Call sum_duplicates() on the matrix first, which sorts its indices in place."
    require_memory(Need(csr.indices.nbytes + csr.data.nbytes, remedy), "sorting the sparse matrix")
    # The sum of duplicate entries could overflow an integer dtype.
    data = csr.data.astype(csr.data.dtype if csr.data.dtype.kind == "f" else np.float64)
    canonical = type(matrix)((data, csr.indices.copy(), csr.indptr.copy()), shape=matrix.shape)
    canonical.sum_duplicates()
    return validate_csr(canonical)

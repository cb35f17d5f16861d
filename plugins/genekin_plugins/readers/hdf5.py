"""Opens HDF5 files, and rejects those that are damaged or too large before they are read."""

import tempfile
import warnings
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from genekin.plugin import LARGE_FILE_REMEDY, InputError, Need, Source, require_memory

_SIGNATURE = b"\x89HDF"
# Deflate compresses by at most 1,032 to 1.
_MAX_COMPRESSION_RATIO = 2000
_MAX_UNCHECKED_BYTES = 10**7
# A Python string, and the references to it in an index and in the ids.
_BYTES_PER_STRING = 150


def is_hdf5(source: Source) -> bool:
    return source.read(len(_SIGNATURE)) == _SIGNATURE


@contextmanager
def _decompress_to_file(source: Source) -> Iterator[Path]:
    """Yield the path of the uncompressed file: HDF5 needs random access, which gzip lacks."""
    if not source.is_gzipped:
        yield source.path
        return
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "decompressed.h5")
        path.write_bytes(source.read())
        yield path


@contextmanager
def open_hdf5(source: Source, format_name: str, remedy: str) -> Iterator[Any]:
    """Yield the `h5py.File`. An exception in the context is reported as damage to the file."""
    try:
        import h5py
    except ImportError:
        raise InputError(
            f"reading {source.name} needs h5py and anndata. Install them: pip install anndata"
        ) from None
    try:
        with (
            _decompress_to_file(source) as path,
            h5py.File(path) as file,
            warnings.catch_warnings(),
        ):
            warnings.simplefilter("ignore")  # about older file versions, which are still read
            for array in list_arrays(file):
                _require_stored(array, source.name)
            yield file
    except (InputError, MemoryError, CancelledError):
        raise
    except Exception as error:
        # h5py and anndata raise many types of exception on a damaged file.
        raise InputError(
            f"{source.name} cannot be read as {format_name} ({error}). {remedy}"
        ) from None


def list_arrays(node: Any) -> list[Any]:
    """Return the HDF5 datasets at or below `node`."""
    if hasattr(node, "dtype"):
        return [node]
    nodes: list[Any] = []
    node.visititems(lambda _, child: nodes.append(child))
    return [child for child in nodes if hasattr(child, "shape")]


def _require_stored(array: Any, file_name: str) -> None:
    """Reject an array that declares far more than the file stores. HDF5 would read it as zeros."""
    declared_bytes = array.nbytes if array.shape else 0
    if declared_bytes <= _MAX_UNCHECKED_BYTES or array.is_virtual:
        return
    if declared_bytes > _MAX_COMPRESSION_RATIO * (stored_bytes := array.id.get_storage_size()):
        raise InputError(
            f"{file_name} is incomplete: {array.name} has the shape {array.shape}, but only "
            f"{stored_bytes:,} bytes of it are stored. Write or download the file again."
        )


def require_memory_for(nodes: list[Any], file_name: str) -> None:
    """Check that every array below `nodes` can be loaded, and converted once."""
    arrays = [array for node in nodes for array in list_arrays(node) if array.shape]
    required_bytes = sum(
        2 * array.nbytes + _BYTES_PER_STRING * array.size * (array.dtype.kind in "OS")
        for array in arrays
    )
    require_memory(Need(required_bytes, LARGE_FILE_REMEDY), f"reading {file_name}")

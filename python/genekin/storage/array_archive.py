"""Stores the large arrays of a JSON document in a NumPy archive, each distinct array once."""

import hashlib
import json
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from genekin.runtime.arrays import STORED_DTYPES, freeze_array
from genekin.storage.json_io import parse_array, serialize_array

MAX_INLINE_LENGTH = 10_000
"""A longer vector is stored in the archive instead of the JSON document."""

_MAX_HASHED_BYTES = 1 << 26


class ArchiveWriter:
    """Collects arrays, and returns the JSON objects that refer to them."""

    def __init__(self) -> None:
        self._arrays: dict[object, tuple[str, NDArray[Any]]] = {}
        self._references: dict[int, tuple[object, dict[str, Any]]] = {}

    def add_array(self, array: NDArray[Any]) -> dict[str, Any]:
        """Store a numeric array of any shape. Integers get the smallest type that holds them."""
        dtype = array.dtype
        if dtype.kind in "iu" and array.size:
            low, high = int(array.min()), int(array.max())
            array = array.astype(np.min_scalar_type(high if low >= 0 else min(low, -1 - high)))
        array = np.ascontiguousarray(array)
        is_hashed = array.nbytes <= _MAX_HASHED_BYTES
        content = hashlib.sha256(array.tobytes()).digest() if is_hashed else id(array)
        key = array.dtype.str, array.shape, content
        name, _ = self._arrays.setdefault(key, (str(len(self._arrays)), array))
        return {"type": dtype.name, "array": name}

    def add_column(self, column: "NDArray[Any] | pd.Series[Any]") -> dict[str, Any]:
        """Store a vector like `serialize_array`, but in the archive if it is long."""
        if len(column) <= MAX_INLINE_LENGTH:
            return serialize_array(column)
        if id(column) not in self._references:
            self._references[id(column)] = column, self._add_long_column(pd.Series(column))
        return self._references[id(column)][1]

    def add_list(self, array: NDArray[Any] | None) -> object:
        """Return a short vector itself, to be written as a list; store a long one."""
        return array if array is None or len(array) <= MAX_INLINE_LENGTH else self.add_column(array)

    def _add_long_column(self, column: "pd.Series[Any]") -> dict[str, Any]:
        if isinstance(column.dtype, np.dtype) and column.dtype.kind in STORED_DTYPES:
            return self.add_array(column.to_numpy(STORED_DTYPES[column.dtype.kind]))
        if pd.api.types.infer_dtype(column) != "string":
            return serialize_array(column)
        codes, categories = pd.factorize(column)
        text = json.dumps(categories.tolist(), separators=(",", ":")).encode()
        return {
            "type": "object",
            "codes": self.add_array(codes),
            "categories": self.add_array(np.frombuffer(text, np.uint8)),
        }

    def write_archive(self, path: Path) -> None:
        """Write the arrays, if any. Unlike `np.savez`, this never records the current time."""
        if not self._arrays:
            return
        with zipfile.ZipFile(path, "w") as archive:
            for name, array in self._arrays.values():
                with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as file:
                    np.lib.format.write_array(file, array, allow_pickle=False)


class ArchiveReader:
    """Resolves the JSON objects of `ArchiveWriter`. `find_archive` is called at most once."""

    def __init__(self, find_archive: Callable[[], Path]) -> None:
        self._find_archive = find_archive
        self._path: Path | None = None
        self._arrays: dict[str, NDArray[Any]] = {}

    def read_array(self, stored: dict[str, Any]) -> NDArray[Any]:
        """Invert `add_array` and `add_column`."""
        if "values" in stored:
            return parse_array(stored)
        if (key := json.dumps(stored)) not in self._arrays:
            self._arrays[key] = freeze_array(self._load_array(stored))
        return self._arrays[key]

    def read_list(self, stored: Any, dtype: type) -> NDArray[Any]:
        """Invert `add_list`."""
        if isinstance(stored, dict):
            return self.read_array(stored)
        return freeze_array(np.array(stored, dtype))

    def _load_array(self, stored: dict[str, Any]) -> NDArray[Any]:
        if "codes" in stored:
            # The code -1 is a missing value.
            categories = [*json.loads(self._load_array(stored["categories"]).tobytes()), None]
            return np.asarray(np.array(categories, object)[self._load_array(stored["codes"])])
        self._path = self._path or self._find_archive()
        try:
            with np.load(self._path, allow_pickle=False) as archive:
                return np.asarray(archive[stored["array"]], stored["type"])
        except zipfile.BadZipFile as error:
            raise ValueError(f"{self._path.name}: {error}") from None

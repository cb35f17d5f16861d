"""Reads and writes the JSON files of a result directory."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from genekin.runtime.arrays import STORED_DTYPES, freeze_array

FIRST_ESCAPED_FORMAT = 2
"""The first result format whose tables escape formulas."""

FileLocator: TypeAlias = Callable[[str], Path]
"""Returns the path of a file of the run, given its name within the directory."""


def write_json(path: Path, value: object, indent: int | None = None) -> None:
    with path.open("w", encoding="utf-8", newline="\n") as file:
        file.writelines(_encode_in_parts(value, indent))
        file.write("\n")


def _encode_in_parts(value: object, indent: int | None) -> Iterator[str]:
    """Yield the JSON text. Without `indent`, only one entry of a dict is in memory at a time."""
    if indent is None and isinstance(value, dict) and all(isinstance(key, str) for key in value):
        yield "{"
        for index, (key, entry) in enumerate(value.items()):
            yield f"{', ' if index else ''}{json.dumps(key, ensure_ascii=False)}: "
            yield from _encode_in_parts(entry, None)
        yield "}"
    else:
        yield json.dumps(value, indent=indent, ensure_ascii=False, default=_to_serializable)


def _to_serializable(value: object) -> object:
    if isinstance(value, pd.Series):
        return (
            value.astype(object).where(value.notna(), None) if value.hasnans else value
        ).tolist()
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return value.name if isinstance(value, Path) else str(value)


def read_json(path: Path) -> Any:
    return json.loads(path.read_text("utf-8"))


def serialize_array(array: "NDArray[Any] | pd.Series[Any]") -> dict[str, Any]:
    """Return an array's dtype and values for `write_json`, which writes a missing value as null."""
    series = pd.Series(array)
    kind = series.dtype.kind if isinstance(series.dtype, np.dtype) else "O"
    name = STORED_DTYPES.get(kind, "object")
    return {"type": name, "values": series}


def parse_array(stored: dict[str, Any]) -> NDArray[Any]:
    return freeze_array(np.array(stored["values"], stored["type"]))

"""Serializes a task's result losslessly, in a format that cannot execute code.

The bytes are the length of a JSON document, that document, and the buffers of its numeric arrays.
"""

import hashlib
import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

_SEQUENCE_TYPES = {"list": list, "tuple": tuple}


class NotSerializableError(TypeError):
    """A value would not survive a round trip unchanged."""


def serialize_value(value: object, classes: Sequence[type]) -> bytes:
    """Serialize JSON-compatible values, arrays, data frames and the dataclasses in `classes`.

    An array or a data frame that occurs twice is stored once, and stays one object.
    """

    def reject_value(unsupported: object) -> object:
        raise NotSerializableError(type(unsupported).__name__)

    encoder = _Encoder(lambda instance: type(instance) in classes, reject_value, {})
    return b"".join(encoder.encode_chunks(value))


def compute_digest(value: object) -> str:
    """Hash the content of `value`. Any dataclass is accepted.

    Another object hashes as the result of its method `compute_checksum`, or else as its repr.
    """

    def describe_value(other: object) -> object:
        if hasattr(other, "compute_checksum"):
            return ["checksum", other.compute_checksum()]
        return ["other", other.name if isinstance(other, Path) else repr(other)]

    hasher = hashlib.sha256()
    for chunk in _Encoder(is_dataclass, describe_value, None).encode_chunks(value):
        hasher.update(chunk)
    return hasher.hexdigest()[:32]


class _Encoder:
    """Converts a value to a JSON tree and a list of buffers.

    `memo` maps the `id` of each encoded array or data frame to its index and the object itself.
    With `None`, identity is ignored.
    """

    def __init__(
        self,
        is_supported_dataclass: Callable[[object], bool],
        encode_unsupported: Callable[[object], object],
        memo: dict[int, tuple[int, object]] | None,
    ) -> None:
        self.is_supported_dataclass = is_supported_dataclass
        self.encode_unsupported = encode_unsupported
        self.memo = memo
        self.buffers: list[Any] = []

    def encode_chunks(self, value: object) -> list[Any]:
        document = json.dumps(self.encode_value(value), separators=(",", ":")).encode()
        return [len(document).to_bytes(8, "little"), document, *self.buffers]

    def encode_value(self, value: Any) -> Any:
        if value is None or type(value) in (bool, int, float, str):
            return value
        if isinstance(value, np.ndarray | pd.DataFrame) and self.memo is not None:
            if id(value) in self.memo:
                return ["same", self.memo[id(value)][0]]
            node = ["first", self.encode_compound(value)]
            # The reference prevents another object from reusing this id.
            self.memo[id(value)] = len(self.memo), value
            return node
        return self.encode_compound(value)

    def encode_compound(self, value: Any) -> Any:
        encode = self.encode_value
        if type(value) in _SEQUENCE_TYPES.values():
            return [type(value).__name__, [encode(item) for item in value]]
        if isinstance(value, Mapping):
            return ["dict", [[encode(key), encode(item)] for key, item in value.items()]]
        if type(value) is np.ndarray:
            return self.encode_array(value)
        if isinstance(value, np.generic):
            return ["scalar", self.encode_array(np.asarray(value))]
        if isinstance(value, pd.DataFrame):
            columns = [self.encode_column(column) for _, column in value.items()]
            return ["frame", encode(value.index), encode(value.columns), columns]
        if isinstance(value, pd.RangeIndex):
            return ["range", value.start, value.stop, value.step, encode(value.name)]
        if type(value) is pd.Index:
            return ["index", self.encode_column(value), encode(value.name)]
        if value is pd.NA:
            return ["na"]
        if self.is_supported_dataclass(value):
            attributes = {field.name: encode(getattr(value, field.name)) for field in fields(value)}
            return ["class", type(value).__name__, attributes]
        return self.encode_unsupported(value)

    def encode_column(self, column: "pd.Series[Any] | pd.Index[Any]") -> Any:
        dtype = column.dtype
        if isinstance(dtype, np.dtype):
            return self.encode_array(column.to_numpy())
        if isinstance(dtype, pd.CategoricalDtype):
            codes = self.encode_array(pd.Categorical(column).codes)
            return ["categories", codes, self.encode_value(dtype.categories), dtype.ordered]
        return ["nullable", str(dtype), self.encode_array(column.to_numpy(object))]

    def encode_array(self, array: NDArray[Any]) -> Any:
        if array.dtype == object:
            items = array.ravel().tolist()
            if not set(map(type, items)) <= {str}:
                items = [self.encode_value(item) for item in items]
            return ["objects", array.shape, items]
        if array.dtype.names:
            return self.encode_unsupported(array.tolist() if self.memo is None else array)
        stored_dtype = array.dtype
        if stored_dtype.kind == "i" and array.size > 100:
            # Labels seldom need more than a byte.
            stored_dtype = np.min_scalar_type(min(int(array.min()), -1 - int(array.max())))
        contiguous = np.ascontiguousarray(array, stored_dtype)
        self.buffers.append(contiguous.reshape(-1).view(np.uint8).data)
        return ["array", array.shape, array.dtype.str, stored_dtype.str]


def deserialize_value(payload: bytes, classes: Sequence[type]) -> Any:
    """Invert `serialize_value`, or raise a `ValueError` if it did not produce `payload`."""
    offset = 8 + int.from_bytes(payload[:8], "little")
    classes_by_name = {cls.__name__: cls for cls in classes}
    memo: list[object] = []

    def decode_node(node: Any) -> Any:
        nonlocal offset
        match node:
            case None | int() | float() | str():
                return node
            case ["first", child]:
                memo.append(value := decode_node(child))
                return value
            case ["same", memo_index]:
                return memo[memo_index]
            case ["list" | "tuple" as type_name, items]:
                return _SEQUENCE_TYPES[type_name](map(decode_node, items))
            case ["dict", pairs]:
                return {decode_node(key): decode_node(item) for key, item in pairs}
            case ["array", shape, dtype, stored_dtype]:
                elements = np.frombuffer(payload, stored_dtype, math.prod(shape), offset)
                offset += elements.nbytes
                return elements.astype(dtype).reshape(shape)
            case ["objects", shape, items]:
                return np.fromiter(map(decode_node, items), object, len(items)).reshape(shape)
            case ["scalar", array]:
                return decode_node(array)[()]
            case ["na"]:
                return pd.NA
            case ["categories", codes, categories, ordered]:
                return pd.Categorical.from_codes(
                    decode_node(codes), decode_node(categories), ordered
                )
            case ["nullable", dtype, items]:
                return pd.array(decode_node(items), dtype)
            case ["range", start, stop, step, name]:
                return pd.RangeIndex(start, stop, step, name=decode_node(name))
            case ["index", items, name]:
                labels = decode_node(items)
                return pd.Index(labels, labels.dtype, name=decode_node(name), tupleize_cols=False)
            case ["frame", index, names, columns]:
                # Decode in the order in which the buffers were written.
                arrays, index = [decode_node(column) for column in columns], decode_node(index)
                series = {n: pd.Series(a, dtype=a.dtype) for n, a in enumerate(arrays)}
                frame = pd.DataFrame(series, index=range(len(index)))
                return frame.set_axis(index).set_axis(decode_node(names), axis=1)
            case ["class", name, attributes]:
                arguments = {key: decode_node(item) for key, item in attributes.items()}
                return classes_by_name[name](**arguments)
        raise ValueError("unknown node type")

    try:
        return decode_node(json.loads(payload[8:offset]))
    except Exception as error:
        raise ValueError(f"payload is not a serialized value: {error!r}") from error

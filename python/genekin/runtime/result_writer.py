"""Saves a result, through a callback that avoids importing the pipeline layer."""

from collections.abc import Callable
from typing import Any

_writer: Callable[..., Any] | None = None


def set_result_writer(writer: Callable[..., Any]) -> None:
    """Register the function that implements `Result.save`."""
    global _writer
    _writer = writer


def get_result_writer() -> Callable[..., Any]:
    assert _writer, "importing genekin registers a writer"
    return _writer

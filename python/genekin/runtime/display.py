"""Renders results in a notebook, through a callback that avoids importing the report layer."""

from collections.abc import Callable, Mapping
from typing import Any

Renderer = Callable[[Mapping[str, Any]], str]

_renderer: Renderer | None = None


def set_html_renderer(renderer: Renderer) -> None:
    """Register the function that converts results, by name, to HTML."""
    global _renderer
    _renderer = renderer


def render_html(results: Mapping[str, Any]) -> str:
    """Return the HTML summary of `results`."""
    assert _renderer, "importing genekin registers a renderer"
    return _renderer(results)

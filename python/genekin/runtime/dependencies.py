"""Records the plugins and files that a task depends on, since a plugin can call others by name."""

import contextvars
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeAlias

Dependency: TypeAlias = tuple[str, str]
"""A plugin's kind and name, or `FILE_KIND` and a path."""

FILE_KIND = "file"

_active_sets = contextvars.ContextVar[tuple[set[Dependency], ...]](
    "genekin_dependencies", default=()
)


def record_dependency(*dependencies: Dependency) -> None:
    """Add dependencies to the current task and to all enclosing tasks."""
    for recorded in _active_sets.get():
        recorded.update(dependencies)


def never_kept() -> None:
    """Exclude the current task from the cache, because it depends on more than its arguments."""
    record_dependency(("unrepeatable", ""))


@contextmanager
def track_dependencies() -> Iterator[set[Dependency]]:
    """Yield the set that collects the dependencies recorded within the context."""
    recorded: set[Dependency] = set()
    token = _active_sets.set((*_active_sets.get(), recorded))
    try:
        yield recorded
    finally:
        _active_sets.reset(token)

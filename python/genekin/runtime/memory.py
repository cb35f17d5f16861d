"""Determines the available memory, so that a task that cannot fit is rejected before it starts."""

import math
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from genekin.errors import InputError
from genekin.runtime import dependencies

MEMORY_LIMIT_VARIABLE = "GENEKIN_MEMORY_GB"
LARGE_FILE_REMEDY = "Give a file with fewer rows or columns, or use a larger machine."
"""The remedy for a `Need` that arises while reading, which no preprocessing step can reduce."""
DEFAULT_REMEDY = "Use fewer genes or samples, or a larger machine."
# Smaller requirements are accepted without querying the operating system.
_MAX_UNCHECKED_BYTES = 50e6
_process_limit = ContextVar("genekin_process_limit", default=math.inf)
_recorded_totals = ContextVar[list[float] | None]("genekin_recorded_totals", default=None)


class Need(NamedTuple):
    """A memory requirement, beyond a few copies of the matrix.

    Parameters
    ----------
    bytes : float
        The estimated peak, in bytes.
    remedy : str, optional
        A sentence that tells the user how to reduce it.
    """

    bytes: float
    """The estimated peak, in bytes."""
    remedy: str = DEFAULT_REMEDY
    """A sentence that tells the user how to reduce it."""


def require_memory(requirement: Need, task_name: str, available_bytes: float | None = None) -> None:
    """Check that a task fits in memory.

    Parameters
    ----------
    requirement : Need
        The required bytes, and the remedy to suggest.
    task_name : str
        The subject of the error message, such as "reading counts.tsv".
    available_bytes : float, optional
        By default, what this process may still allocate.

    Raises
    ------
    InputError
        If `requirement.bytes` exceeds `available_bytes`.
    """
    require_bytes(requirement.bytes, task_name, lambda _: requirement.remedy, available_bytes)


def require_bytes(
    required_bytes: float,
    task_name: str,
    build_remedy: Callable[[float], str],
    available_bytes: float | None = None,
) -> None:
    """Check memory like `require_memory`, with a remedy that depends on the available bytes."""
    if (totals := _recorded_totals.get()) is not None:
        totals.append(get_resident_bytes() + required_bytes)
    if required_bytes <= _MAX_UNCHECKED_BYTES:
        return
    if available_bytes is None:
        available_bytes = get_available_bytes()
    if required_bytes > available_bytes:
        dependencies.never_kept()
        limit = f" under {MEMORY_LIMIT_VARIABLE}" if os.environ.get(MEMORY_LIMIT_VARIABLE) else ""
        raise InputError(
            f"{task_name} needs about {format_bytes(required_bytes)} of memory, and only "
            f"{format_bytes(available_bytes)} is available{limit}. {build_remedy(available_bytes)}"
        )


@contextmanager
def record_estimates() -> Iterator[list[float]]:
    """Yield a list that receives the estimated resident size of each task that is checked."""
    totals: list[float] = []
    token = _recorded_totals.set(totals)
    try:
        yield totals
    finally:
        _recorded_totals.reset(token)


def count_concurrent_tasks(task_bytes: float, max_count: int) -> int:
    """Return how many tasks of `task_bytes` each fit in memory at once, from 1 to `max_count`."""
    if task_bytes * max_count <= _MAX_UNCHECKED_BYTES:
        return max_count
    return int(max(1, min(max_count, get_available_bytes() // task_bytes)))


def format_bytes(byte_count: float) -> str:
    """Format `byte_count` in MB or GB."""
    if byte_count < 995e6:
        return f"{max(round(byte_count, -7), 1e7) / 1e6:.0f} MB"
    return f"{byte_count / 1e9:,.{int(byte_count < 1e11)}f} GB"


def get_resident_bytes() -> int:
    """Return the current resident set size of this process."""
    import psutil

    return int(psutil.Process().memory_info().rss)


@contextmanager
def limit_process(max_bytes: float) -> Iterator[None]:
    """Declare the resident size at which a supervisor, such as Dask's, kills this process."""
    token = _process_limit.set(max_bytes)
    try:
        yield
    finally:
        _process_limit.reset(token)


def get_available_bytes() -> float:
    """Return what this process may still allocate under the machine, container and process limits.

    The usage of other programs is ignored, so that whether a task is rejected is reproducible.
    """
    import psutil

    usage = psutil.Process().memory_info()
    if gigabytes := os.environ.get(MEMORY_LIMIT_VARIABLE):
        with suppress(ValueError):
            if float(gigabytes) > 0:
                return max(min(1e9 * float(gigabytes), _process_limit.get()) - float(usage.rss), 0)
        raise InputError(
            f"{MEMORY_LIMIT_VARIABLE} must be a number of gigabytes, such as 16, not {gigabytes!r}"
        )
    max_resident_bytes = min(
        psutil.virtual_memory().total, read_container_limit(), _process_limit.get()
    )
    remaining_bytes = [max_resident_bytes - usage.rss]
    if sys.platform == "linux":
        for resource, used_bytes in (psutil.RLIMIT_AS, usage.vms), (psutil.RLIMIT_DATA, usage.data):
            if (limit := psutil.Process().rlimit(resource)[0]) != psutil.RLIM_INFINITY:
                remaining_bytes.append(limit - used_bytes)
    return float(max(min(remaining_bytes), 0))


def read_container_limit(root: Path = Path("/")) -> float:
    """Return the lowest memory limit of this process's cgroups, which Docker and SLURM set."""
    min_limit = math.inf
    for path in _list_cgroup_limit_files(root):
        with suppress(OSError, ValueError):  # the content `max` means no limit
            min_limit = min(min_limit, int(path.read_text()))
    return min_limit


def _list_cgroup_limit_files(root: Path) -> list[Path]:
    try:
        return _find_cgroup_limit_files(root, (root / "proc/self/cgroup").read_text())
    except OSError:
        return []


@lru_cache(1)
def _find_cgroup_limit_files(root: Path, memberships: str) -> list[Path]:
    """Follow cgroups(7). A container may see only its own cgroup, at the mount point."""
    paths: list[Path] = []
    for line in memberships.splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            mount_point = root / "sys/fs/cgroup" / ("memory" if controllers else "")
            name = "memory.limit_in_bytes" if controllers else "memory.max"
            group_path = Path(group.lstrip("/"))
            paths += (mount_point / part / name for part in (group_path, *group_path.parents))
    return [path for path in paths if path.exists()]

"""Measures the CPU time and the peak memory of a block, in a process that runs nothing else."""

import ctypes
import gc
import os
import re
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from genekin.runtime.memory import get_resident_bytes

_SAMPLING_INTERVAL_SECONDS = 0.002


@dataclass
class ResourceUsage:
    cpu_seconds: float = 0.0
    """Of all threads, and of the child processes that have exited."""
    peak_bytes: int = 0
    """The maximum increase of the resident set size."""


@contextmanager
def measure_usage(usage: ResourceUsage) -> Iterator[None]:
    """Store the usage of the block in `usage`, also if the block raises."""
    # Memory that an earlier block freed but the allocator retained would be reused unmeasured.
    gc.collect()
    if trim_heap := _find_malloc_trim():
        trim_heap(0)
    with _track_peak_bytes() as get_peak_bytes:
        start_bytes, start_seconds = get_peak_bytes(), _get_cpu_seconds()
        try:
            yield
        finally:
            usage.cpu_seconds = _get_cpu_seconds() - start_seconds
            usage.peak_bytes = max(get_peak_bytes() - start_bytes, 0)


def _get_cpu_seconds() -> float:
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


@cache
def _find_malloc_trim() -> Callable[[int], int] | None:
    return getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None


@contextmanager
def _track_peak_bytes() -> Iterator[Callable[[], int]]:
    """Yield a function that returns the peak resident set size since the context was entered."""
    if _reset_high_water_mark():
        yield _read_high_water_mark
        return
    peak_bytes, stop_event = get_resident_bytes(), threading.Event()

    def sample_until_stopped() -> None:
        nonlocal peak_bytes
        while not stop_event.wait(_SAMPLING_INTERVAL_SECONDS):
            peak_bytes = max(peak_bytes, get_resident_bytes())

    threading.Thread(target=sample_until_stopped, daemon=True).start()
    try:
        yield lambda: max(peak_bytes, get_resident_bytes())
    finally:
        stop_event.set()


def _reset_high_water_mark() -> bool:
    """Reset Linux's `VmHWM`, as proc_pid_clear_refs(5) describes. Return whether that worked."""
    try:
        Path("/proc/self/clear_refs").write_bytes(b"5")
    except OSError:
        return False
    return _read_high_water_mark() > 0


def _read_high_water_mark() -> int:
    match = re.search(rb"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_bytes())
    return 1024 * int(match[1]) if match else 0

"""Runs lists of pure tasks on threads, with progress reporting and cancellation."""

import contextvars
import operator
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, TypeVar

from genekin import _core
from genekin.errors import InputError
from genekin.runtime.locks import Lock
from genekin.runtime.progress import show_delayed_progress

T = TypeVar("T")
R = TypeVar("R")

MAX_THREADS = 1024
POLL_SECONDS = 0.1
INSTRUCTION_SET_VARIABLE = "GENEKIN_INSTRUCTION_SET"

ProgressCallback = Callable[[str, int, int], None]
"""Called with a task list's label, its number of completed tasks and its total number of tasks."""


@dataclass(frozen=True)
class _Scope:
    threads: int | None = None
    progress: ProgressCallback | None = None
    cancel_events: tuple[threading.Event, ...] = ()


_DEFAULT_SCOPE = _Scope()
_scope = contextvars.ContextVar("genekin_scope", default=_DEFAULT_SCOPE)
# Keyed by process: a forked child has none of its parent's threads, and must not drop their pool.
_pools: dict[tuple[int, int], _core.ThreadPool] = {}


@contextmanager
def _override_scope(**changes: Any) -> Iterator[None]:
    token = _scope.set(replace(_scope.get(), **changes))
    try:
        yield
    finally:
        _scope.reset(token)


@contextmanager
def configure_execution(
    threads: int | None = None, progress: ProgressCallback | None = None
) -> Iterator[None]:
    """Set the thread count and progress callback within the context. `None` inherits either.

    The outermost context has none to inherit, and shows progress if the session is interactive.
    """
    scope = _scope.get()
    if threads is not None and not (
        hasattr(threads, "__index__") and 1 <= operator.index(threads) <= MAX_THREADS
    ):
        raise InputError(f"threads must be an integer from 1 to {MAX_THREADS}, not {threads}")
    threads = int(threads) if threads else scope.threads
    progress = progress or scope.progress
    needs_display = scope is _DEFAULT_SCOPE and progress is None
    with (
        show_delayed_progress() if needs_display else nullcontext(progress) as callback,
        _override_scope(threads=threads, progress=callback),
    ):
        yield


def get_thread_count() -> int:
    """Return the configured number of threads, or else the number of available cores."""
    if threads := _scope.get().threads:
        return threads
    # A batch system may pin a process after it has started.
    cores = frozenset(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None
    return _count_available_threads(os.getpid(), cores)


@lru_cache(1)
def _count_available_threads(*_: object) -> int:
    return _core.get_available_thread_count()


def get_thread_pool() -> _core.ThreadPool:
    """Return the kernel's thread pool for the current thread count."""
    stop_if_asked()
    key = (os.getpid(), get_thread_count())
    if key not in _pools:
        if (
            requested := os.environ.get(INSTRUCTION_SET_VARIABLE)
        ) and requested != _core.get_instruction_set():
            raise InputError(
                f"{INSTRUCTION_SET_VARIABLE} is {requested!r}, but this process uses "
                f"{_core.get_instruction_set()}. Set it to avx2 or "
                "scalar before the process starts, "
                "or unset it."
            )
        _pools[key] = _core.ThreadPool(key[1], stop_if_asked)
    return _pools[key]


_blas_lock = Lock()
_blas_user_counts: dict[int, int] = {}
"""By process id: the number of active `limit_blas_threads` contexts."""
_original_blas_limits: dict[str, Any] = {}
"""By library path: its controller, and the thread count to restore."""


@lru_cache(1)
def _find_blas_libraries(_module_count: int) -> list[Any]:
    """Cache by `_module_count`, because an import, such as SciPy's, may load another BLAS."""
    from threadpoolctl import ThreadpoolController

    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


def _set_blas_threads(library: Any, thread_count: int) -> None:
    """Set the limit from any thread.

    From threadpoolctl 3.8, the first thread that sets OpenBLAS's limit owns it, and calls from
    other threads are ignored until it is released. `_blas_lock` already serializes the changes.
    """
    release = getattr(library, "clear_controlling_thread", lambda force: None)
    release(force=True)
    library.set_num_threads(thread_count)
    release(force=True)


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread, so that NumPy's rounding does not depend on the core count.

    The limit applies to the whole process, until the last such context exits.
    """
    process_id = os.getpid()
    with _blas_lock:
        for library in _find_blas_libraries(len(sys.modules)):
            if library.filepath not in _original_blas_limits:
                _original_blas_limits[library.filepath] = library, library.num_threads
            # A BLAS that is built on OpenMP has a separate limit in each thread.
            if library.num_threads != 1:
                _set_blas_threads(library, 1)
        _blas_user_counts[process_id] = _blas_user_counts.get(process_id, 0) + 1
    try:
        yield
    finally:
        with _blas_lock:
            _blas_user_counts[process_id] -= 1
            while _original_blas_limits and not _blas_user_counts[process_id]:
                _set_blas_threads(*_original_blas_limits.popitem()[1])


@contextmanager
def cancel_on_event(cancel_event: threading.Event) -> Iterator[None]:
    """Run the context as a subtask that is canceled once `cancel_event` is set."""
    with _override_scope(cancel_events=(*_scope.get().cancel_events, cancel_event), progress=None):
        yield


def stop_if_asked() -> None:
    """Check for cancellation. Call it in any long loop that makes no kernel call.

    Ctrl-C interrupts only the main thread, so other threads must poll.

    Raises
    ------
    concurrent.futures.CancelledError
        If the current task was canceled.
    """
    if any(event.is_set() for event in _scope.get().cancel_events):
        raise CancelledError


def run_all(
    work: Callable[[T], R], items: Sequence[T], label: str, *, most: int = MAX_THREADS
) -> list[R]:
    """Call a function on each item, in parallel on the run's threads.

    The first exception cancels the remaining tasks, and is raised again.

    Parameters
    ----------
    work : callable
        Called with each item.
    items : sequence
        The tasks' arguments.
    label : str
        The text of the progress bar.
    most : int, optional
        The maximum number of concurrent tasks.

    Returns
    -------
    list
        The results, in the order of `items`.

    Examples
    --------
    >>> from genekin.plugin import run_all
    >>> run_all(abs, [-1, 2, -3], "magnitudes")
    [1, 2, 3]
    """
    # Nested task lists run serially: the outer list already occupies every thread.
    return run_on_threads(
        work, items, label, 1 if _scope.get().cancel_events else min(most, get_thread_count())
    )


def run_on_threads(work: Callable[[T], R], items: Sequence[T], label: str, threads: int) -> list[R]:
    """Run tasks like `run_all`, but on exactly `threads` threads, for work that mostly waits."""
    progress = _scope.get().progress

    def collect_results(results: Iterator[R]) -> list[R]:
        completed: list[R] = []
        for _ in items:
            stop_if_asked()
            if progress:
                progress(label, len(completed), len(items))
            completed.append(next(results))
        return completed

    try:
        if min(threads, len(items)) < 2:
            return collect_results(map(work, items))
        with (
            cancel_on_event(cancel_event := threading.Event()),
            ThreadPoolExecutor(threads) as pool,
        ):
            try:
                futures = [pool.submit(contextvars.copy_context().run, work, i) for i in items]
                return collect_results(map(wait_for_result, futures))
            finally:
                cancel_event.set()
                pool.shutdown(cancel_futures=True)
    finally:
        if progress:
            progress(label, len(items), len(items))


def wait_for_result(future: Future[R]) -> R:
    # A wait without a timeout would miss a SIGINT that is delivered to another thread.
    while not wait([future], POLL_SECONDS).done:
        pass
    return future.result()

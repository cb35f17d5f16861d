"""Writes figures as PNG and SVG, partly in a worker process.

Rendering holds the GIL, so only another process can overlap it with the writing of the tables. The
figures are built here, where the results and the plugins are, and pickled. A figure for which the
worker fails or warns is rendered again here, so its files and its errors do not depend on the
worker. This module does not import matplotlib, so that the worker can start before the fit.
"""

import gc
import pickle
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from genekin.runtime import memory, parallel
from genekin.runtime.process_pool import ProcessPool, SharedValue

if TYPE_CHECKING:
    from genekin.report.style import StyledFigure

EXTENSIONS = "png", "svg"

# Each queued figure stays in memory, beside its pickle.
_MAX_QUEUED_FIGURES = 16
# The memory estimates omit the worker's 100 MB, which is within their margin above this limit.
_MIN_AVAILABLE_BYTES = 2e9

SubmitJob: TypeAlias = Callable[[bytes], Future[object]]


@dataclass
class _FigureJob:
    stem: Path
    build_figure: Callable[[], "StyledFigure | None"]
    capture_failure: Callable[[], AbstractContextManager[None]]
    is_built: bool = False
    figure: "StyledFigure | None" = None
    future: Future[object] | None = None


class FigureWriter:
    """Queues figures. `submit_job` sends a pickled function to the worker, if there is one."""

    def __init__(self, submit_job: SubmitJob | None = None) -> None:
        self._submit_job = submit_job
        self._jobs: list[_FigureJob] = []
        self._widths: dict[Path, float] = {}

    def add_figure(
        self,
        stem: Path,
        build_figure: Callable[[], "StyledFigure | None"],
        capture_failure: Callable[[], AbstractContextManager[None]],
    ) -> None:
        """Queue a figure. `stem` is its path without an extension."""
        self._jobs.append(job := _FigureJob(stem, build_figure, capture_failure))
        self._send_to_worker(job, _MAX_QUEUED_FIGURES)

    def finish_figures(self) -> dict[Path, float]:
        """Write the remaining files, and return the width in inches of each figure, by stem.

        An empty or a failed figure has no entry.
        """

        def write_unstarted(job: _FigureJob) -> None:
            self._send_to_worker(job, 2)
            if job.future is None or job.future.cancel():
                self._complete_job(job, is_written=False)

        # The worker proceeds from the front of its queue, and this process from the back.
        unsent, sent = ([j for j in self._jobs if j.is_built == b] for b in (False, True))
        parallel.run_all(write_unstarted, [*unsent, *reversed(sent)], "figures", most=1)
        for job in self._jobs:
            if job.future and not job.future.cancelled():
                self._complete_job(job, is_written=parallel.wait_for_result(job.future) is True)
        self._jobs.clear()
        return self._widths

    def cancel_figures(self) -> None:
        """Discard the queue, and wait until the worker no longer writes to any stem."""
        started = [job.future for job in self._jobs if job.future and not job.future.cancel()]
        self._jobs.clear()
        for future in started:
            parallel.wait_for_result(future)

    def _send_to_worker(self, job: _FigureJob, max_queued_count: int) -> None:
        queued_count = sum(not other.future.done() for other in self._jobs if other.future)
        if self._submit_job is None or job.is_built or queued_count >= max_queued_count:
            return
        self._build_figure(job)
        if job.figure:
            with suppress(Exception):  # a plugin's figure may refer to a lambda
                payload = pickle.dumps(partial(_try_write_files, job.figure, job.stem))
                job.future = self._submit_job(payload)

    def _build_figure(self, job: _FigureJob) -> None:
        if not job.is_built:
            job.is_built = True
            with job.capture_failure():
                job.figure = job.build_figure()

    def _complete_job(self, job: _FigureJob, *, is_written: bool) -> None:
        self._build_figure(job)
        if figure := job.figure:
            job.figure = None
            with job.capture_failure():
                if not is_written:
                    _write_files(figure, job.stem)
                self._widths[job.stem] = figure.get_figwidth()


def get_image_path(stem: Path, extension: str) -> Path:
    return stem.with_name(f"{stem.name}.{extension}")


def _write_files(figure: "StyledFigure", stem: Path) -> None:
    for extension, content in zip(EXTENSIONS, (figure.to_png(), figure.to_svg()), strict=True):
        get_image_path(stem, extension).write_bytes(content)


def _try_write_files(figure: "StyledFigure", stem: Path, _: object) -> bool:
    """Return whether the worker wrote the files without an exception or a warning."""
    with suppress(Exception), warnings.catch_warnings(action="error"):
        _write_files(figure, stem)
        return True
    return False


def _load_matplotlib() -> None:
    """Import the backends and load the font in the worker, while its parent fits."""
    gc.disable()
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        from genekin.report.style import StyledFigure

        (figure := StyledFigure(figsize=(1, 1))).text(0, 0, "0")
        figure.to_png()
        figure.to_svg()
    gc.enable()


def open_report_writer(*, writes_report: bool) -> AbstractContextManager[FigureWriter]:
    """Return the context of a run's writer, which has a worker if that is safe and useful."""
    # A process that has imported matplotlib may have changed its settings or fonts.
    return open_figure_writer(
        uses_worker=writes_report
        and "matplotlib" not in sys.modules
        and parallel.get_thread_count() > 1
        and memory.get_available_bytes() >= _MIN_AVAILABLE_BYTES
    )


@contextmanager
def open_figure_writer(*, uses_worker: bool) -> Iterator[FigureWriter]:
    """Yield a writer. Its worker starts at once, and is terminated when the context exits."""
    if not uses_worker:
        yield FigureWriter()
        return
    pool, cancel_event = ProcessPool(pickle.dumps(_load_matplotlib)), threading.Event()
    no_argument, executor = SharedValue("", pickle.dumps(None)), ThreadPoolExecutor(1)

    def run_job(payload: bytes) -> object:
        with parallel.cancel_on_event(cancel_event), suppress(Exception):
            return pool.run_job(payload, no_argument, None)
        return None

    def submit_job(payload: bytes) -> Future[object]:
        return executor.submit(run_job, payload)

    try:
        submit_job(pickle.dumps(bool))  # the first job starts the process
        yield FigureWriter(submit_job)
    finally:
        cancel_event.set()
        executor.shutdown(cancel_futures=True)
        pool.close()

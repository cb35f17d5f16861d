"""Displays the progress of task lists on a terminal or in a notebook."""

import contextvars
import html
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any, NamedTuple

PROGRESS_VARIABLE = "GENEKIN_PROGRESS"
DELAY_SECONDS = 2.0
_NOTEBOOK_REFRESH_SECONDS = 0.5
_BAR_WIDTH = 40


class ProgressBar(NamedTuple):
    label: str
    completed_count: int
    total: int | None
    """None for work that has no task list, such as a single kernel call."""
    start_time: float

    def format_status(self) -> str:
        elapsed = timedelta(seconds=int(time.monotonic() - self.start_time))
        return f"{self.completed_count}/{self.total} {elapsed}" if self.total else str(elapsed)


class ProgressTracker:
    """Records the unfinished task lists, which a display thread reads."""

    def __init__(self) -> None:
        self._bars: dict[str, ProgressBar] = {}
        self._indeterminate_bar = ProgressBar("genekin", 0, None, time.monotonic())

    def update_bar(self, label: str, completed_count: int, total: int) -> None:
        previous = self._bars.get(label)
        start_time = previous.start_time if previous else time.monotonic()
        if completed_count < total:
            self._bars[label] = ProgressBar(label, completed_count, total, start_time)
        else:
            self._bars.pop(label, None)

    def list_bars(self) -> list[ProgressBar]:
        return list(self._bars.copy().values()) or [self._indeterminate_bar]


def is_progress_enabled() -> bool:
    return os.environ.get(PROGRESS_VARIABLE, "").casefold() not in ("0", "false", "no", "off")


def is_stderr_terminal() -> bool:
    try:
        return sys.stderr.isatty()
    except (AttributeError, ValueError):  # stderr is None, a minimal replacement, or closed
        return False


def _is_notebook() -> bool:
    # A notebook's kernel has imported IPython already.
    get_shell = getattr(sys.modules.get("IPython"), "get_ipython", None)
    return get_shell is not None and hasattr(get_shell(), "kernel")


def create_terminal_display(tracker: ProgressTracker, *, redirects_output: bool) -> Any:
    """Return a context that draws the bars on stderr, and erases them on exit.

    `redirects_output` replaces `sys.stdout` and `sys.stderr`, to print text above the bars.
    """
    from rich import console, live, progress_bar, table, text

    def render_bars() -> table.Table:
        grid = table.Table.grid(padding=(0, 1))
        for bar in tracker.list_bars():
            graphic = progress_bar.ProgressBar(bar.total, bar.completed_count, _BAR_WIDTH)
            grid.add_row(text.Text(bar.label), graphic, bar.format_status())
        return grid

    return live.Live(
        console=console.Console(stderr=True),
        get_renderable=render_bars,
        refresh_per_second=10,
        transient=True,
        redirect_stdout=redirects_output,
        redirect_stderr=redirects_output,
    )


def _draw_on_terminal(tracker: ProgressTracker, finished_event: threading.Event) -> None:
    with create_terminal_display(tracker, redirects_output=False):
        finished_event.wait()


def _draw_in_notebook(tracker: ProgressTracker, finished_event: threading.Event) -> None:
    def render_bars() -> dict[str, str]:
        elements, lines = [], []
        for bar in tracker.list_bars():
            attributes = f' value="{bar.completed_count}" max="{bar.total}"' if bar.total else ""
            label, status = html.escape(bar.label), bar.format_status()
            elements.append(f"<div>{label} <progress{attributes}></progress> {status}</div>")
            lines.append(f"{bar.label} {status}")
        return {"text/html": "".join(elements), "text/plain": "\n".join(lines)}

    handle = sys.modules["IPython.display"].display(render_bars(), raw=True, display_id=True)
    while not finished_event.wait(_NOTEBOOK_REFRESH_SECONDS):
        handle.update(render_bars(), raw=True)
    handle.update({"text/html": "", "text/plain": ""}, raw=True)


@contextmanager
def show_delayed_progress() -> Iterator[Callable[[str, int, int], None] | None]:
    """Yield a progress callback, whose bars appear after `DELAY_SECONDS`.

    Yield None if the session is not interactive, or outside the main thread, since concurrent
    displays would overwrite each other.
    """
    draw = _draw_in_notebook if _is_notebook() else is_stderr_terminal() and _draw_on_terminal
    if (
        not (draw and is_progress_enabled())
        or threading.current_thread() != threading.main_thread()
    ):
        yield None
        return
    tracker, finished_event = ProgressTracker(), threading.Event()

    def draw_after_delay() -> None:
        if not finished_event.wait(DELAY_SECONDS):
            with suppress(OSError):  # a closed terminal must not affect the computation
                draw(tracker, finished_event)

    # A notebook's kernel finds the current cell in a context variable.
    context = contextvars.copy_context()
    thread = threading.Thread(target=context.run, args=[draw_after_delay], daemon=True)
    thread.start()
    try:
        yield tracker.update_bar
    finally:
        finished_event.set()
        thread.join()

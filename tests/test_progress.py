"""Progress of calls from Python, on a pseudo-terminal and with a stub of IPython."""

import os
import subprocess
import sys
import threading
from contextlib import suppress
from types import SimpleNamespace

import pytest

from genekin.runtime import parallel, progress

TIMEOUT_SECONDS = 30
# The fit blocks until stdin is closed, so that the test controls the duration of the call.
SCRIPT = """
import sys
import numpy as np
import genekin as gk
from genekin.plugin import Algorithm, Fit, run_all
from genekin.runtime import progress

def fit(*_):
    run_all(lambda index: index and sys.stdin.read(), [0, 1], "[restarts]")
    return Fit(np.array([0, 0, 1]))

progress.DELAY_SECONDS = float(sys.argv[1])
gk.register(Algorithm("blocking", fit))
print(gk.cluster([[0, 1], [0, 2], [5, 1]], "blocking", k=2).k)
"""


def run_on_terminal(arguments, expected_text=None):
    """Return stdout, and the text on the terminal. Close stdin once `expected_text` appears."""
    controller, terminal = pytest.importorskip("pty").openpty()
    process = subprocess.Popen(
        [sys.executable, *arguments],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=terminal,
        env=os.environ | {"TERM": "xterm"},
    )
    os.close(terminal)
    watchdog, text = threading.Timer(TIMEOUT_SECONDS, process.kill), b""
    watchdog.start()
    with process, os.fdopen(controller, "rb", buffering=0) as stream:
        with suppress(OSError):  # Linux reports the end of a pseudo-terminal as EIO
            while True:
                if expected_text is None or expected_text in text:
                    process.stdin.close()
                if not (chunk := stream.read(4096)):
                    break
                text += chunk
        stdout = process.stdout.read()
    watchdog.cancel()
    assert process.returncode == 0, text
    return stdout, text


@pytest.mark.slow
def test_long_call_draws_and_erases_bars_on_terminal():
    stdout, text = run_on_terminal(["-c", SCRIPT, "0.01"], b"1/2")
    assert stdout == b"2\n"
    assert b"[restarts]" in text
    show_cursor, erase_line = b"\x1b[?25h", b"\x1b[2K"
    assert show_cursor in text and text.endswith(erase_line)


@pytest.mark.slow
def test_call_shorter_than_delay_is_silent():
    assert run_on_terminal(["-c", SCRIPT, "60"]) == (b"2\n", b"")


@pytest.mark.slow
@pytest.mark.parametrize("flags", [[], ["--quiet"]])
def test_command_draws_bars_unless_quiet(tmp_path, flags):
    config = tmp_path / "config.yaml"
    config.write_text("data: {simulate: five_curves}\ncluster: {a: {algorithm: kmeans, k: 5}}\n")
    script = (
        "import sys; from genekin.runtime import progress; progress.DELAY_SECONDS = 0; "
        "from genekin.cli.main import main; sys.exit(main(sys.argv[1:]))"
    )
    arguments = ["run", str(config), "--out", str(tmp_path / "out"), "--no-report", *flags]
    assert (b"0:00:0" in run_on_terminal(["-c", script, *arguments])[1]) == (not flags)


@pytest.mark.parametrize(
    ("is_terminal", "setting", "is_expected"),
    [(True, "", True), (True, "0", False), (True, "Off", False), (False, "1", False)],
)
def test_display_requires_terminal_and_setting(monkeypatch, is_terminal, setting, is_expected):
    monkeypatch.setattr(sys, "stderr", SimpleNamespace(isatty=lambda: is_terminal))
    monkeypatch.setenv(progress.PROGRESS_VARIABLE, setting)
    with progress.show_delayed_progress() as callback:
        assert (callback is not None) == is_expected


def test_notebook_has_one_display_that_is_cleared_after_error(monkeypatch):
    created, updates, drawn_event = [], [], threading.Event()

    def update_display(bundle, **_):
        updates.append(bundle["text/html"])
        if 'value="1" max="2"' in updates[-1]:
            drawn_event.set()

    def create_display(bundle, **_):
        created.append(bundle)
        return SimpleNamespace(update=update_display)

    def run_task(index):
        with parallel.configure_execution():
            if index and drawn_event.wait(TIMEOUT_SECONDS):
                raise KeyError(index)

    shell = SimpleNamespace(kernel=None)
    monkeypatch.setitem(sys.modules, "IPython", SimpleNamespace(get_ipython=lambda: shell))
    monkeypatch.setitem(sys.modules, "IPython.display", SimpleNamespace(display=create_display))
    monkeypatch.setattr(progress, "DELAY_SECONDS", 0)
    monkeypatch.setattr(progress, "_NOTEBOOK_REFRESH_SECONDS", 0.01)
    with pytest.raises(KeyError), parallel.configure_execution(1):
        parallel.run_all(run_task, [0, 1], "<fits>")
    assert len(created) == 1
    assert "&lt;fits&gt;" in "".join(updates) and updates[-1] == ""

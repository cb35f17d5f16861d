"""Tests that the worker process changes neither the files nor the failures of figures."""

import warnings
from concurrent.futures import wait
from functools import partial

import pytest
from matplotlib.artist import Artist
from matplotlib.ticker import FuncFormatter

from genekin.pipeline.run_log import RunLog
from genekin.report import figure_writer
from genekin.report.figures import FigureSpec

pytestmark = pytest.mark.slow


class FailingArtist(Artist):
    def draw(self, renderer):
        raise ValueError("cannot render")


class WarningArtist(Artist):
    def draw(self, renderer):
        warnings.warn("from the artist", stacklevel=1)


def draw_line(figure):
    figure.subplots().plot([1, 3, 2])


def draw_unpicklable(figure):
    figure.subplots().xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value}!"))


DRAW_FUNCTIONS = {
    "line.v2": draw_line,
    "unpicklable": draw_unpicklable,
    "empty": lambda figure: None,
    "build_error": lambda figure: 1 / 0,
    "render_error": lambda figure: figure.add_artist(FailingArtist()),
    "warning": lambda figure: figure.add_artist(WarningArtist()),
}


def write_figures(directory, *, uses_worker):
    """Return the files, the stems with a width, the failures and the worker's own files."""
    directory.mkdir()
    log = RunLog()
    with figure_writer.open_figure_writer(uses_worker=uses_worker) as writer:
        for name, draw in DRAW_FUNCTIONS.items():
            spec = FigureSpec("", draw)
            writer.add_figure(directory / name, spec.render, partial(log.record_failure, name))
        wait([job.future for job in writer._jobs if job.future], timeout=120)
        worker_files = {path.name for path in directory.iterdir()}
        with pytest.warns(UserWarning, match="from the artist"):
            names = {stem.name for stem in writer.finish_figures()}
    files = {path.name: path.read_bytes() for path in directory.iterdir()}
    return files, names, log.failures, worker_files


def test_worker_gives_the_same_files_and_failures(tmp_path):
    *actual, worker_files = write_figures(tmp_path / "worker", uses_worker=True)
    *expected, _ = write_figures(tmp_path / "local", uses_worker=False)
    assert worker_files == {"line.v2.png", "line.v2.svg"}
    assert actual == expected
    assert actual[1] == {"line.v2", "unpicklable", "warning"}
    assert actual[2].keys() == {"build_error", "render_error"}


def test_figures_are_written_if_the_worker_cannot_start(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.executable", str(tmp_path / "absent"))
    *actual, worker_files = write_figures(tmp_path / "worker", uses_worker=True)
    *expected, _ = write_figures(tmp_path / "local", uses_worker=False)
    assert not worker_files
    assert actual == expected

"""The benchmark rows of reading, drawing and whole commands."""

import compileall
import io
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import genekin as gk
import genekin_plugins
import inputs
import peers
from comparisons import (
    LARGE,
    MEDIUM,
    ROWS,
    Row,
    add_row,
    get_squared_heights,
)
from genekin.runtime.arrays import Floats
from peers import Timed


@cache
def compile_packages() -> None:
    """Write genekin's bytecode, as pip does for an installed package and has for the peers.

    Under PYTHONDONTWRITEBYTECODE, an editable install would otherwise be compiled in every run.
    """
    for package in gk, genekin_plugins:
        compileall.compile_dir(package.__path__[0], quiet=1)


def build_command_timer(*arguments: str | Path) -> Callable[[None], Timed]:
    def run_command(_: None) -> Timed:
        compile_packages()
        start = time.perf_counter()
        subprocess.run(arguments, capture_output=True, check=True)
        return Timed(time.perf_counter() - start, 1)

    return run_command


add_row(
    "read a table",
    (20_000, 500),
    lambda path: gk.read(path).values,
    {"pandas": peers.read_csv},
    1 / 1.5,
    create_input=inputs.write_table,
    summarize=lambda values: values[::50],
    repeats=5,
)


def draw_heat_map(x: Floats) -> Floats:
    """Draw with clustermap's default settings, at a higher resolution."""
    result = gk.cluster(
        x, "hierarchical", linkage="average", metric="euclidean", k=1, column_tree=True
    )
    gk.plot(result).savefig(io.BytesIO(), format="png")
    return result.tree


def run_auto(data: tuple[Path, Floats]) -> Timed:
    """Time the whole command on a text file. The output is the report's size in MB."""
    with tempfile.TemporaryDirectory() as output_directory:
        run = build_command_timer(
            Path(sys.executable).with_name("genekin"), "auto", data[0], "--out", output_directory
        )
        return Timed(run(None).seconds, Path(output_directory, "report.html").stat().st_size / 1e6)


add_row(
    "clustered heat map to PNG",
    MEDIUM,
    draw_heat_map,
    {"clustermap": peers.draw_clustermap},
    4,
    summarize=get_squared_heights,
)
add_row(
    "genekin auto, with its report",
    LARGE,
    run_auto,
    {"clustermap": lambda data: len(peers.draw_clustermap(data[1]))},
    5,
    create_input=lambda *shape: (inputs.write_table(*shape), inputs.simulate_clusters(*shape)),
    compare=lambda actual, _: (actual[0] < 10, f"not compared; the page has {actual[0]:.1f} MB"),
    repeats=1,
)
ROWS["genekin --help"] = Row(
    lambda: None,
    build_command_timer(Path(sys.executable).with_name("genekin"), "--help"),
    {"import numpy": build_command_timer(sys.executable, "-c", "import numpy")},
    1 / 2,
    repeats=9,
)


def run_without_report(matrix_path: Path) -> Timed:
    """Time the whole command on a small config, into a new directory."""
    with tempfile.TemporaryDirectory() as directory:
        (config_path := Path(directory, "config.yaml")).write_text(
            f"data: {matrix_path}\npreprocess: standardize\nvalidate: silhouette\n"
            "cluster: {kmeans: {algorithm: kmeans, k: 5}}\nreport: false\n"
        )
        arguments = "-m", "genekin", "run", config_path, "--out", Path(directory, "results")
        return build_command_timer(sys.executable, *arguments)(None)


# The top-level module of each dependency in pyproject.toml.
USED_MODULES = "charset_normalizer, filelock, numpy, pandas, pluggy, pydantic, threadpoolctl, yaml"
UNUSED_MODULES = "jinja2, markupsafe, matplotlib, psutil, python_calamine, rich, scipy, xlsxwriter"
for baseline, modules, max_ratio in (
    ("import of all dependencies", f"{USED_MODULES}, {UNUSED_MODULES}", 1.5),
    ("import of those that it uses", USED_MODULES, 1.5),
):
    ROWS[f"genekin run without a report, 400 x 20, against the {baseline}"] = Row(
        partial(inputs.write_table, 400, 20),
        run_without_report,
        {baseline: build_command_timer(sys.executable, "-c", f"import {modules}")},
        1 / max_ratio,
        repeats=7,
    )

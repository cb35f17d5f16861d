"""Times every plugin, export and the report on inputs of many shapes, and prints a Markdown table.

    python benchmarks/sweep.py                      everything, through Python
    python benchmarks/sweep.py kmeans fom --run     those cases, through `genekin run`
    python benchmarks/sweep.py --matrix real.tsv    with a real matrix as one more input
    python benchmarks/sweep.py --growth 2500 7      at that shape, 10x its rows and 10x its columns

Each entry is one call with the default settings, in a separate process. `Growth` is the time at
ten times the rows divided by that at the base shape, followed by the ratio that the complexity
predicts. The default base shape is 6,000 x 50.
"""

import os

for name in "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE":
    os.environ.pop(name, None)

import argparse
import multiprocessing
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from contextlib import chdir, suppress
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import yaml

import genekin as gk
import inputs
from cases import CASES, Case

SMALL, LARGE = "6,000 x 50", "60,000 x 50"
INPUTS = {
    "400 x 20": partial(inputs.simulate_clusters, 400, 20),
    "400 x 20, missing values": partial(inputs.simulate_clusters, 400, 20, 0.05),
    "6,000 x 170": partial(inputs.simulate_clusters, 6_000, 170),
    "6,000 x 170, missing values": partial(inputs.simulate_clusters, 6_000, 170, 0.05),
    LARGE: partial(inputs.simulate_clusters, 60_000, 50),
    f"{LARGE}, missing values": partial(inputs.simulate_clusters, 60_000, 50, 0.05),
    SMALL: partial(inputs.simulate_clusters, 6_000, 50),
    "duplicates": partial(inputs.simulate_duplicates, 6_000, 50),
    "noise": lambda: np.random.default_rng(0).normal(size=(6_000, 50)),
    "float32, Fortran": lambda: np.asfortranarray(inputs.simulate_clusters(6_000, 50), np.float32),
    "wide": partial(inputs.simulate_clusters, 100, 20_000),
}
"""Inputs with no size in the name are 6,000 x 50, except `wide`: 100 samples of 20,000 genes."""


def prepare_python_call(case: Case, x: np.ndarray, axis: str) -> Callable[[], object]:
    data = case.build_dataset(x, axis)
    if case.format:
        return partial(gk.read, case.write_matrix(data))
    if not case.analysis:
        return partial(gk.preprocess, data, *case.steps)
    data = gk.preprocess(data, *case.steps) if case.steps else data
    fit = partial(gk.cluster, data, axis=axis, **case.analysis)
    if case.validator:
        return partial(gk.validate, fit(), case.validator)
    if case.export:
        return partial(gk.export, fit(), "exported", case.export)
    return partial(case.postprocess, fit()) if case.postprocess else lambda: fit().labels


def prepare_command(case: Case, x: np.ndarray, axis: str) -> Callable[[], object]:
    data = case.build_dataset(x, axis, in_files=True)
    config = {
        "data": {"matrix": case.write_matrix(data), **case.write_metadata(data, axis)},
        "axis": axis,
        "preprocess": list(case.steps),
        "cluster": {"timed": case.analysis or {"algorithm": "random", "k": 2}},
        "validate": [case.validator] if case.validator else [],
        "export": case.export or "auto",
    }
    if case.derived_analysis:
        config["cluster"]["then"] = case.derived_analysis
    Path("config.yaml").write_text(yaml.safe_dump(config, sort_keys=False))

    def run_command() -> None:
        command = [sys.executable, "-m", "genekin", "run", "config.yaml"]
        process = subprocess.run(command, capture_output=True, text=True)
        if process.returncode:
            raise (gk.InputError if process.returncode == 2 else RuntimeError)(process.stderr)

    return run_command


def time_call(prepare: Callable[[], Callable[[], object]], timeout: float) -> float | str:
    """Return the elapsed seconds, or a text that says why the call was not timed."""
    receiver, sender = multiprocessing.Pipe()

    def run_child(directory: str) -> None:
        os.chdir(directory)
        try:
            function = prepare()
            sender.send(None)
            start = time.perf_counter()
            function()
            sender.send(time.perf_counter() - start)
        except gk.InputError:
            sender.send("rejected")

    with tempfile.TemporaryDirectory() as directory:
        process = multiprocessing.get_context("fork").Process(target=run_child, args=(directory,))
        process.start()
        sender.close()
        try:
            return receiver.recv() or (
                receiver.recv() if receiver.poll(timeout) else f"over {timeout:g}"
            )
        except EOFError:
            return "**failed**"
        finally:
            with suppress(psutil.NoSuchProcess):
                for subprocess_handle in psutil.Process(process.pid).children():
                    subprocess_handle.kill()
            process.kill()
            process.join()


def build_growth_inputs(row_count: int, column_count: int) -> dict[str, np.ndarray]:
    """Return a matrix of that shape, one with ten times the rows, and one with the columns."""
    return {
        f"{rows:,} x {columns:,}": inputs.simulate_clusters(rows, columns)
        for rows, columns in np.array([(1, 1), (10, 1), (1, 10)]) * (row_count, column_count)
    }


def get_axis(case: Case, input_name: str) -> str:
    return case.axis or ("samples" if input_name == "wide" else "genes")


def format_growth(case: Case, small: float | str | None, large: float | str | None) -> str:
    is_timed = isinstance(small, float) and isinstance(large, float)
    return f"{large / small:.0f}x of {10**case.complexity_exponent}x" if is_timed else ""


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("words", nargs="*", metavar="WORD", help="select cases by name")
    parser.add_argument("--inputs", nargs="+", choices=INPUTS, default=INPUTS, metavar="INPUT")
    parser.add_argument("--growth", nargs=2, type=int, metavar=("ROWS", "COLUMNS"))
    parser.add_argument("--matrix", action="append", default=[], type=Path, metavar="FILE")
    parser.add_argument("--run", action="store_true", help="time whole runs of the command")
    parser.add_argument("--limit", type=float, default=60, metavar="SECONDS")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    if options.growth:
        matrices = build_growth_inputs(*options.growth)
        growth_names = list(matrices)[:2]
    else:
        matrices, growth_names = {name: INPUTS[name]() for name in options.inputs}, [SMALL, LARGE]
    matrices |= {path.name.split(".")[0]: gk.read(path).values for path in options.matrix}
    prepare = prepare_command if options.run else prepare_python_call

    print("| Seconds |", " | ".join(matrices), "| Growth |")
    print("|---" * (len(matrices) + 2) + "|")
    for title, case in CASES.items():
        if not any(word in title for word in options.words or [""]):
            continue
        # A warm-up, so that the forked children inherit its imports.
        with tempfile.TemporaryDirectory() as directory, chdir(directory), suppress(gk.InputError):
            if not options.run:
                prepare(case, inputs.simulate_clusters(100, 8), get_axis(case, ""))()
        timings = {
            name: time_call(partial(prepare, case, x, get_axis(case, name)), options.limit)
            for name, x in matrices.items()
        }
        fields = (
            f"{value:#.2g}".rstrip(".") if isinstance(value, float) else value
            for value in timings.values()
        )
        growth = format_growth(case, *map(timings.get, growth_names))
        print(f"| {title} |", " | ".join(fields), f"| {growth} |", flush=True)


if __name__ == "__main__":
    main()

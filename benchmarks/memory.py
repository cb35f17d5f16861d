"""Compares the peak memory of every plugin with its estimate, and prints a Markdown table.

    python benchmarks/memory.py                     everything, through Python
    python benchmarks/memory.py kmeans step         the cases with those words
    python benchmarks/memory.py --command c.yaml    `genekin run` against `genekin check`

Each entry is the growth of the resident set during one call, in a separate process, and then the
estimate, in MB. The exit status is 1 if a peak exceeds 1.25 times its estimate. It needs Linux.
"""

import argparse
import ctypes
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable
from contextlib import chdir, suppress
from functools import partial
from pathlib import Path

import numpy as np

import genekin as gk
import inputs
from cases import CASES, Case
from genekin.clustering.analysis import Analysis
from genekin.clustering.validation import Validation
from genekin.inputs.conversion import as_dataset
from genekin.runtime import memory
from sweep import prepare_python_call

MAX_RATIO = 1.25
# Thread stacks, lazily loaded code and the allocator's arenas take this much at any size.
IGNORED_BYTES = 20e6
SHAPES = {
    "many genes": ((40_000, 60), (6_000, 200)),
    "few columns": ((100_000, 8), (8_000, 8)),
    "many columns": ((150, 20_000), (150, 20_000)),
    "missing values": ((40_000, 60), (6_000, 200)),
}
"""The rows to cluster and their columns: for a linear method, and for a quadratic one."""


def read_status_bytes(process_id: int, key: str) -> int:
    status = Path(f"/proc/{process_id}/status").read_text()
    return 1024 * int(re.findall(rf"{key}:\s+(\d+)", status)[0])


def estimate_fit(case: Case, x: np.ndarray, axis: str) -> float:
    """Return the bytes that `genekin check` prints for the case's analysis and validator."""
    data = gk.preprocess(as_dataset(case.build_dataset(x, axis)), *case.steps)
    analysis, matrix = Analysis.parse(case.analysis, axis, 1), data.orient_by_axis(axis)
    validations = [Validation.parse(case.validator)] if case.validator else []
    for validation in validations:
        # Like `genekin check`, load the validator's files before the estimate.
        validation.require_accepted(matrix, axis, analysis.metric, overlapping=False)
    needs = [validation.estimate_memory(matrix, analysis.ks) for validation in validations]
    return analysis.estimate_memory(matrix, *needs).bytes


def prepare_call(case: Case, x: np.ndarray, axis: str) -> tuple[Callable[[], object], float | None]:
    """Return the call, and its estimate; `None` if the call makes that itself as it proceeds."""
    if case.analysis:
        return prepare_python_call(case, x, axis), estimate_fit(case, x, axis)
    if case.format:
        return prepare_python_call(case, x, axis), None
    return partial(gk.preprocess, as_dataset(case.build_dataset(x, axis)), *case.steps), None


def measure_call(
    prepare: Callable[[], tuple[Callable[[], object], float | None]], timeout: float
) -> tuple[float, float, bool] | None:
    """Return the peak, the estimate and whether the call finished; `None` if it was rejected."""
    receiver, sender = multiprocessing.Pipe()

    def run_child() -> None:
        with suppress(gk.InputError):
            call, estimate = prepare()
            ctypes.CDLL(None).malloc_trim(0)
            Path("/proc/self/clear_refs").write_text("5")  # resets VmHWM, as proc(5) describes
            baseline = read_status_bytes(os.getpid(), "VmRSS")
            sender.send((baseline, estimate))
            with memory.record_estimates() as totals:
                call()
            sender.send(max(totals, default=baseline) - baseline)
            sender.recv()

    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        process = multiprocessing.get_context("fork").Process(target=run_child)
        process.start()
        sender.close()
        try:
            baseline, estimate = receiver.recv()
            is_finished = receiver.poll(timeout if estimate else None)
            recorded = receiver.recv() if is_finished else 0
            peak = read_status_bytes(process.pid or 0, "VmHWM") - baseline
            return peak, estimate or recorded, is_finished
        except EOFError:
            process.join()
            if process.exitcode:
                raise
            return None
        finally:
            process.kill()
            process.join()


def measure_command(config: str) -> tuple[float, float, bool]:
    """Return the peak of `genekin run`, and the total that `genekin check` prints."""
    command = [sys.executable, "-m", "genekin"]
    output = subprocess.run([*command, "check", config], capture_output=True, text=True, check=True)
    number, unit = re.findall(r"Memory: about ([\d.,]+) (.)B", output.stdout)[0]
    with tempfile.TemporaryDirectory() as directory:
        arguments = [*command, "run", config, "--out", directory]
        with subprocess.Popen(arguments, stdout=subprocess.DEVNULL) as process:
            _, status, usage = os.wait4(process.pid, 0)
    estimate = float(number.replace(",", "")) * {"M": 1e6, "G": 1e9}[unit]
    return 1024 * usage.ru_maxrss, estimate, status == 0


def is_underestimated(measurement: tuple[float, float, bool] | None) -> bool:
    return measurement is not None and measurement[0] > max(
        MAX_RATIO * measurement[1], IGNORED_BYTES
    )


def format_measurement(measurement: tuple[float, float, bool] | None) -> str:
    if measurement is None:
        return "rejected"
    peak, estimate, is_finished = measurement
    text = f"{peak / 1e6:.0f} of {estimate / 1e6:.0f}" + ("" if is_finished else ", stopped")
    return f"**{text}**" if is_underestimated(measurement) else text


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("words", nargs="*", metavar="WORD", help="select cases by name")
    parser.add_argument("--skip", nargs="+", default=[], metavar="WORD", help="omit cases by name")
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=SHAPES, metavar="SHAPE")
    parser.add_argument("--command", nargs="+", default=[], metavar="CONFIG")
    parser.add_argument(
        "--limit", type=float, default=60, metavar="SECONDS", help="when to stop a fit"
    )
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    measurements = []
    for config in options.command:
        measurements.append(measure_command(config))
        print(f"| {config} | {format_measurement(measurements[-1])} |", flush=True)
    if not options.command:
        print(
            "| MB |", " | ".join(options.shapes), "|\n" + "|---" * (len(options.shapes) + 1) + "|"
        )
    for title, case in {} if options.command else CASES.items():
        is_selected = any(word in title for word in options.words or [""])
        if not is_selected or any(word in title for word in options.skip):
            continue
        # The output stage is measured with `--command`, and the formats of cells in tests.
        if case.export or case.postprocess:
            continue
        # A warm-up, so that the forked children inherit its imports.
        with tempfile.TemporaryDirectory() as directory, chdir(directory), suppress(gk.InputError):
            prepare_python_call(case, inputs.simulate_clusters(60, 8), "genes")()
        row = []
        for name in options.shapes:
            shape = SHAPES[name][case.complexity_exponent > 1]
            x = inputs.simulate_clusters(*shape, 0.05 * (name == "missing values"))
            axis = "samples" if name == "many columns" else "genes"
            row.append(measure_call(partial(prepare_call, case, x, axis), options.limit))
        print(f"| {title} |", " | ".join(map(format_measurement, row)), "|", flush=True)
        measurements += row
    return int(any(map(is_underestimated, measurements)))


if __name__ == "__main__":
    sys.exit(main())

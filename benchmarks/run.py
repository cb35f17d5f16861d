"""Times genekin and its peers, checks that the results agree, and prints a Markdown table.

    python benchmarks/run.py              every row
    python benchmarks/run.py kmeans ward  the rows whose names contain these words
    python benchmarks/run.py --write      also update those rows in docs/performance.md

Each implementation runs in a separate process, which isolates its peak memory and its thread
pools. After a warm-up the implementations alternate, and their median times are compared.
A slow run that a warm-up cannot help, in a new process or without a peer, is timed once.
"""

import os

# These would force slower BLAS kernels on the peers, and are read when numpy is imported.
for name in "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE":
    os.environ.pop(name, None)
# Restrict the peers to the same instruction set.
if os.environ.get("GENEKIN_INSTRUCTION_SET") == "avx2":
    os.environ["OPENBLAS_CORETYPE"], os.environ["NUMBA_CPU_NAME"] = "Haswell", "haswell"
    os.environ["NUMBA_CPU_FEATURES"] = "+avx2,+fma"
    os.environ["NPY_DISABLE_CPU_FEATURES"] = "X86_V4 AVX512_ICL AVX512_SPR"
    os.environ["FAISS_OPT_LEVEL"] = "avx2"

import argparse
import importlib
import multiprocessing
import re
import statistics
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import numpy as np

from comparisons import ROWS, Row
from peers import Timed

# Each module adds its rows, so this is the order of the table.
for topic in (
    *("distance", "few_column", "kmeans", "workflow", "model", "mixture", "module", "validator"),
    *("graph", "preprocessing", "cell", "plugin", "command"),
):
    importlib.import_module(f"{topic}_comparisons")

# Idle BLAS threads busy-wait briefly before they sleep.
COOLDOWN_SECONDS = 0.3
SLOW_RUN_SECONDS = 5
PAGE = Path(__file__).parents[1] / "docs/performance.md"
HEADER = "| Work | genekin | Fastest peer | Its cost | Ratio | Target | | Answers differ by |\n" + (
    "|---" * 8 + "|"
)


@cache
def get_input(name: str) -> object:
    return ROWS[name].create_input()


def measure_run(
    name: str, implementation: str, seed: int, megabytes: float
) -> tuple[float, float | None, object]:
    """Return the seconds, the peak MB so far and the summarized output. Runs in a worker."""
    warnings.simplefilter("ignore")
    row, data = ROWS[name], get_input(name)
    function = row.peers.get(implementation, row.implementation)
    # A virtual machine returns idle memory to its host, and regaining it takes a variable time.
    # So first allocate, touch and free the peak memory of the warm-up.
    np.ones(int(megabytes * 1e6), np.uint8)
    start = time.perf_counter()
    output = function(data, seed) if row.is_seeded else function(data)
    seconds = time.perf_counter() - start
    if isinstance(output, Timed):
        return output.seconds, None, output.output
    return seconds, read_peak_megabytes(), row.summarize(output)


def read_peak_megabytes() -> float | None:
    """Return the peak resident memory, on Linux. `ru_maxrss` would include the parent's peak."""
    status = Path("/proc/self/status")
    match = status.exists() and re.search(r"VmHWM:\s*(\d+)", status.read_text())
    return int(match[1]) * 1024 / 1e6 if match else None


def run_comparison(name: str, row: Row, repeats: int) -> tuple[str, bool]:
    """Return the row's line of the table, and whether the outputs agree."""
    context = multiprocessing.get_context("spawn")
    runs: dict[str, list[tuple[float, float | None, object]]] = {}
    with ExitStack() as stack:
        pools = {
            implementation: stack.enter_context(ProcessPoolExecutor(1, context))
            for implementation in ("genekin", *row.peers)
        }
        for seed in range(1 + (repeats or row.repeats)):
            for implementation, pool in list(pools.items()):
                time.sleep(COOLDOWN_SECONDS)
                megabytes = (runs[implementation][0][1] if seed else 0) or 0
                try:
                    run = pool.submit(measure_run, name, implementation, seed, megabytes).result()
                except ImportError as error:
                    print(f"{name}: skipped {implementation}: {error}", file=sys.stderr)
                    del pools[implementation]
                    continue
                runs.setdefault(implementation, []).append(run)
                is_subprocess = run[1] is None
                if run[0] > SLOW_RUN_SECONDS and (is_subprocess or not row.peers):
                    del pools[implementation]
    seconds = {
        implementation: statistics.median(run[0] for run in all_runs[1:] or all_runs)
        for implementation, all_runs in runs.items()
    }
    peaks = {implementation: runs[implementation][0][1] for implementation in runs}
    outputs = {implementation: [run[2] for run in runs[implementation]] for implementation in runs}

    def format_cost(implementation: str) -> str:
        return f"{seconds[implementation]:.3g} s" + (
            f", {peaks[implementation]:,.0f} MB" if peaks[implementation] else ""
        )

    peers = [implementation for implementation in runs if implementation != "genekin"]
    agreements = [row.compare(outputs["genekin"], outputs[peer]) for peer in peers]
    fields, is_met, targets = ["", "", ""], True, []
    if peers:
        fastest = min(peers, key=seconds.__getitem__)
        speedup = seconds[fastest] / seconds["genekin"]
        fields = [fastest, format_cost(fastest), f"{speedup:.2f}x"]
        is_met, targets = speedup >= row.min_speedup, [f"{round(row.min_speedup, 2):g}x"]
    if row.max_megabytes:
        is_met &= (peaks["genekin"] or 0) < row.max_megabytes
        targets.append(f"{row.max_megabytes:,} MB")
    status = "not timed" if row.peers and not peers else "met" if is_met else "**missed**"
    is_agreed = all(is_equal for is_equal, _ in agreements)
    agreement = "; ".join(dict.fromkeys(text for _, text in agreements))
    fields += [", ".join(targets), status, agreement if is_agreed else f"**DIFFER**: {agreement}"]
    return f"| {' | '.join([name, format_cost('genekin'), *fields])} |", is_agreed


def update_page(new_line: str) -> None:
    """Put `new_line` in the table of `PAGE`, whose rows follow the order of `ROWS`."""
    before, after = PAGE.read_text("utf-8").split(HEADER)
    table, after = after.split("\n\n", 1)
    lines = {line.split("|")[1].strip(): line for line in [*table.splitlines()[1:], new_line]}
    table = "\n".join([HEADER, *(lines[name] for name in ROWS if name in lines)])
    PAGE.write_text(f"{before}{table}\n\n{after}", "utf-8")


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("words", nargs="*", metavar="WORD")
    parser.add_argument("--list", action="store_true", help="list the row names and exit")
    parser.add_argument("--repeats", type=int, default=0, help="default: 3 or more, by row")
    parser.add_argument("--write", action="store_true", help=f"update the table of {PAGE.name}")
    options = parser.parse_args()
    names = [name for name in ROWS if any(word in name for word in options.words or [""])]
    if not names:
        parser.error(f"no row name contains any of {options.words}; --list prints the names")
    if options.list:
        print("\n".join(names))
        return 0
    print(HEADER)
    status = 0
    for name in names:
        line, is_agreed = run_comparison(name, ROWS[name], options.repeats)
        print(line, flush=True)
        if options.write:
            update_page(line)
        status |= not is_agreed
    return status


if __name__ == "__main__":
    sys.exit(main())

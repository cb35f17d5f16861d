"""Memory, cores, Ctrl-C, `fork` and threads."""

import gc
import gzip
import multiprocessing
import os
import re
import signal
import subprocess
import sys
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import genekin as gk
from genekin.contract.registry import get_registry
from genekin.plugin import Algorithm, Fit
from genekin.runtime import memory, parallel
from oracles import SMALL_CONFIG, make_blobs

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="it needs Linux's limits, or fork")
LARGE_CONFIG = "data: {simulate: {design: blobs, genes: 100000, samples: 4}}\n"
NESTED_ALIASES = "a0: &a0 [x, x]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}x]\n" for n in range(12)
)


def run_with_memory_limit(gigabytes, *arguments):
    import resource

    def set_memory_limit():
        resource.setrlimit(resource.RLIMIT_AS, (int(gigabytes * 2**30),) * 2)

    command = [sys.executable, "-m", "genekin", *arguments]
    # Each thread reserves address space.
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1", "MALLOC_ARENA_MAX": "2"}
    return subprocess.run(
        command, preexec_fn=set_memory_limit, env=environment, capture_output=True, text=True
    )


@pytest.mark.slow
@linux_only
@pytest.mark.parametrize(
    ("config", "message"),
    [
        (
            LARGE_CONFIG + "cluster:\n  a: {algorithm: hierarchical, linkage: complete, k: 2}",
            r"line 3: cluster.a: .* about 40.[01] GB .* only [34].\d GB .* ward",
        ),
        (
            LARGE_CONFIG + "cluster: {a: {algorithm: kmeans, k: 2..1000000000}}",
            "at most 1,000 values",
        ),
        (LARGE_CONFIG + NESTED_ALIASES, "aliases expanded"),
    ],
)
def test_oversized_config_is_rejected_under_a_memory_limit(write_file, config, message):
    process = run_with_memory_limit(4, "run", write_file("c.yaml", config))
    assert process.returncode == 2 and re.search(message, process.stderr)


@pytest.mark.slow
@linux_only
def test_memory_limit_allows_a_small_file_and_rejects_oversized_gzip(write_file):
    assert (
        run_with_memory_limit(1.5, "inspect", write_file("m.csv", "id,a,b\ng,1,2\n")).returncode
        == 0
    )
    process = run_with_memory_limit(
        1.5, "inspect", write_file("m.csv.gz", gzip.compress(b"g,1,2\n" * 2**22, 1) * 100)
    )
    assert process.returncode == 2 and "of memory" in process.stderr


@pytest.mark.parametrize(
    ("analysis", "remedy"),
    [
        ("{algorithm: diana, k: 2}", "kmeans"),
        ("{algorithm: hierarchical, linkage: ward, k: 2, optimal_ordering: true}", "optimal order"),
        ("{algorithm: kmeans, init: average, k: 2}", "init: ward"),
        ("{algorithm: kmeans, k: 2..1000}", "fewer values of k"),
        ("{algorithm: gaussian_mixture, k: 1..100}", "fewer values of k"),
    ],
)
def test_memory_error_suggests_an_alternative(write_file, run_cli, monkeypatch, analysis, remedy):
    monkeypatch.setenv(memory.MEMORY_LIMIT_VARIABLE, str(memory.get_resident_bytes() / 1e9 + 2))
    status, _, stderr = run_cli(
        "check", write_file("c.yaml", f"{LARGE_CONFIG}cluster: {{a: {analysis}}}")
    )
    assert status == 2 and "of memory" in stderr and remedy in stderr


@pytest.mark.parametrize(
    ("shape", "axis", "algorithm", "available_bytes", "remedy"),
    [
        ((20_000, 100), "genes", "kmeans", 100e6, "top_variable"),
        ((20_000, 100), "samples", "kmeans", 100e6, "top_variable"),
        # No other algorithm fits either, so the remedy of diana is not advised.
        ((20_000, 100), "genes", "diana", 100e6, "top_variable"),
        # The filter itself would not fit, or would leave too few genes.
        ((20_000, 100), "genes", "kmeans", 30e6, "fewer rows or columns"),
        ((10, 200_000), "samples", "kmeans", 100e6, "fewer rows or columns"),
    ],
)
def test_advised_filter_fits_in_memory(
    monkeypatch, shape, axis, algorithm, available_bytes, remedy
):
    monkeypatch.setattr(memory, "get_available_bytes", lambda: available_bytes)
    values = np.random.default_rng(0).random(shape)
    with pytest.raises(gk.InputError, match=remedy) as error:
        gk.cluster(values, algorithm, k=2, axis=axis)
    if advised := re.search(r"top_variable: (\d+)", str(error.value)):
        filtered = gk.preprocess(values, {"filter": {"top_variable": int(advised[1])}})
        assert gk.cluster(filtered, algorithm, k=2, axis=axis).k == 2


def test_a_step_is_rejected_before_it_allocates(monkeypatch):
    from scipy import sparse

    monkeypatch.setattr(memory, "get_available_bytes", lambda: 300e6)
    counts = sparse.csc_array(np.random.default_rng(0).random((6000, 2000), np.float32) < 0.05)
    tracemalloc.start()
    # The dense copy alone, of 96 MB, would fit.
    with pytest.raises(gk.InputError, match=r"quantile: .* about 740 MB.*keep them sparse"):
        gk.preprocess(counts, "quantile")
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 20e6
    advised_steps = "counts", {"filter": {"top_overdispersed": 2000}}, "pca"
    assert gk.preprocess(counts, *advised_steps, "quantile").shape[1] == 2000


def test_check_reports_memory_and_python_api_enforces_the_limit(write_file, run_cli, monkeypatch):
    monkeypatch.setenv(memory.MEMORY_LIMIT_VARIABLE, str(memory.get_resident_bytes() / 1e9 + 2))
    ward = "cluster: {a: {algorithm: hierarchical, linkage: ward, k: 2}}"
    status, stdout, _ = run_cli("check", write_file("c.yaml", LARGE_CONFIG + ward))
    assert status == 0 and re.search(r"k = 2; about \d\d MB\nMemory: about", stdout)
    x = np.random.default_rng(0).random((100_000, 2))
    for call in gk.distances, gk.linkage, lambda x: gk.cluster(x, "diana", k=2):
        with pytest.raises(gk.InputError, match=r"40\.[01] GB of memory"):
            call(x)


@pytest.mark.parametrize(
    ("groups", "files", "limit"),
    [
        ("0::/a/b", {"a/b/memory.max": "max", "a/memory.max": "7", "memory.max": "9"}, 7),
        ("5:cpu:/x\n4:memory:/docker/1", {"memory/memory.limit_in_bytes": "5"}, 5),
        ("0::/", {}, np.inf),
    ],
)
def test_container_memory_limit_is_read_from_cgroups(write_file, tmp_path, groups, files, limit):
    write_file("proc/self/cgroup", groups)
    for name, text in files.items():
        write_file(f"sys/fs/cgroup/{name}", text + "\n")
    assert memory.read_container_limit(tmp_path) == limit


@linux_only
def test_default_thread_count_follows_cpu_affinity():
    cores = os.sched_getaffinity(0)
    assert parallel.get_thread_count() <= len(cores)
    try:
        os.sched_setaffinity(0, [min(cores)])
        assert parallel.get_thread_count() == 1
    finally:
        os.sched_setaffinity(0, cores)


@pytest.mark.slow
def test_environment_selects_a_lower_instruction_set():
    code = "import genekin as gk; gk.distances([[1]]); print(gk._core.get_instruction_set())"
    processes = [
        subprocess.run(
            [sys.executable, "-c", code],
            env=os.environ | {parallel.INSTRUCTION_SET_VARIABLE: name},
            capture_output=True,
            text=True,
        )
        for name in ("scalar", "mmx")
    ]
    assert processes[0].stdout == "scalar\n" and "Set it to avx2 or scalar" in processes[1].stderr


@pytest.mark.parametrize("failure", [SystemExit(0), BaseException("a panic"), MemoryError()])
def test_any_exception_fails_only_its_analysis(install_plugins, tmp_path, failure):
    def fit(*_):
        raise failure

    unwritable_fit = Fit(np.zeros(20, int), tables={"text": pd.DataFrame({"a": ["\ud800"]})})
    get_registry().register(
        Algorithm("faulty", fit), Algorithm("unwritable", lambda *_: unwritable_fit)
    )
    analyses = {name: {"algorithm": name, "k": 1} for name in ("faulty", "unwritable", "random")}
    gk.run(SMALL_CONFIG | {"cluster": analyses}, tmp_path)
    run = gk.load(tmp_path)
    assert (list(run), list(run.failures)) == (["random"], ["faulty", "unwritable"])
    assert set(run.scores["analysis"]) == {"random"} and not (tmp_path / "unwritable").exists()


@pytest.mark.parametrize(
    ("algorithm", "settings"),
    [
        ("kmeans", {"k": 50, "starts": 100_000}),
        ("crc", {"sweeps": 100_000}),
        ("factor_layers", {"sweeps": 900_000}),
    ],
)
def test_sigint_interrupts_long_computations(algorithm, settings):
    gc.collect()  # Python drops a Ctrl-C that arrives in a finaliser of earlier tests' garbage.
    # The time limit allows for a loaded machine. benchmarks/interrupts.py measures the latency.
    timer, start = threading.Timer(0.3, signal.raise_signal, [signal.SIGINT]), time.monotonic()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        gk.cluster(make_blobs(2000, 10), algorithm, threads=2, **settings)
    assert time.monotonic() - start < 20


def compute_labels(seed):
    x = make_blobs(200, 6)
    result = gk.cluster(x, "kmeans", k=range(2, 5), seed=seed)
    gk.plot(result, "profiles").to_svg()
    return np.array([result.labels, gk.cluster(x, "gaussian_mixture", k=2, models="EEE").labels])


@linux_only
@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_concurrent_threads_and_forked_processes_give_identical_labels():
    expected = [compute_labels(seed) for seed in range(4)]
    with ThreadPoolExecutor(4) as thread_pool:
        thread_results = thread_pool.map(compute_labels, range(4))
        with multiprocessing.get_context("fork").Pool(2, maxtasksperchild=1) as process_pool:
            assert_array_equal(process_pool.map_async(compute_labels, range(4)).get(120), expected)
        assert_array_equal(list(thread_results), expected)


def test_a_plugin_may_call_genekin_within_a_refit(install_plugins):
    def fit(data, settings, k, rng):
        return Fit(gk.cluster(data.values, "kmeans", k=[k, k + 1]).labels % k)

    get_registry().register(Algorithm("outer", fit))
    assert gk.cluster(make_blobs(40, 4), "outer", k=[2, 3], threads=2).k in (2, 3)


@pytest.mark.slow
def test_lazy_initialization_is_thread_safe():
    code = (
        "from concurrent.futures import ThreadPoolExecutor\nimport genekin as gk\n"
        "def use(name):\n    getattr(gk, name)\n"
        "    return gk.cluster(gk.simulate('blobs'), 'kmeans', k=[2, 3]).k\n"
        "assert len(set(ThreadPoolExecutor(8).map(use, gk.__all__))) == 1"
    )
    subprocess.run([sys.executable, "-c", code], check=True)

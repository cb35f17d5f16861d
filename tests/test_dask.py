"""Execution on a Dask cluster of two worker processes on the loopback interface."""

import os
import signal
import threading
import time

import numpy as np
import pytest
import yaml

import genekin as gk
from genekin.contract.declarations import Algorithm
from genekin.contract.registry import get_registry
from genekin.plugin import Fit, Metric
from oracles import SMALL_CONFIG, read_deterministic_files

distributed = pytest.importorskip("distributed")

ALL_ALGORITHMS_CONFIG = """
data: {matrix: m.csv, samples: s.csv}
preprocess: [impute, standardize]
cluster:
  auto: {algorithm: auto}
  bayesian_plaid: {algorithm: bayesian_plaid, sweeps: 12, max_layers: 2}
  cast: {algorithm: cast, k: 3}
  communities: {algorithm: communities}
  consensus_clustering: {algorithm: consensus_clustering, resamples: 10}
  crc: {algorithm: crc, sweeps: 20}
  diana: {algorithm: diana, k: 2..3, column_tree: true}
  differential: {algorithm: differential, sweeps: 20}
  factor_layers: {algorithm: factor_layers, sweeps: 20}
  gaussian_mixture: {algorithm: gaussian_mixture, k: 1..3, models: [EII, VVI, EEE]}
  hierarchical: {algorithm: hierarchical, metric: pearson, k: 2..4, optimal_ordering: true}
  ica: {algorithm: ica, restarts: 4}
  imm: {algorithm: imm, sweeps: 20}
  kmeans: {algorithm: kmeans, k: 2..5, choose: gap}
  kmedians: {algorithm: kmedians, k: 2..4, choose: bootstrap_jaccard}
  kmedoids: {algorithm: kmedoids, k: 2..4}
  leiden: {algorithm: leiden, k: 2..4}
  merge: {algorithm: merge, of: cast, clusters: [1, 2]}
  plaid: {algorithm: plaid}
  random: {algorithm: random, k: 2..3}
  responsive_genes: {algorithm: responsive_genes}
  sklearn: {algorithm: sklearn, estimator: SpectralClustering, k: 2}
  som: {algorithm: som, k: [2, 4]}
  split: {algorithm: split, of: kmeans, cluster: 1, into: 2, by: kmeans}
  stepminer: {algorithm: stepminer, times: in_order}
  two_way: {algorithm: two_way, sweeps: 20}
  wgcna: {algorithm: wgcna, power: 6, min_size: 5}
compare: [kmeans, som]
"""


def start_local_cluster(worker_count, **options):
    return distributed.LocalCluster(
        n_workers=worker_count,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        **options,
    )


@pytest.fixture(scope="module")
def client():
    with (
        start_local_cluster(2) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(autouse=True)
def disable_report(monkeypatch):
    monkeypatch.setattr("genekin.report.page.write_report", lambda *_: None)


def count_tasks_by_worker(client):
    return client.run(lambda dask_worker: dask_worker.state.executed_count)


@pytest.mark.slow
def test_every_algorithm_gives_identical_tables_on_threads_and_dask(client, write_file, tmp_path):
    frame = gk.simulate("five_curves", genes=100, samples=12).to_frame()
    frame.columns = list("abcdefghijkl")
    frame.iloc[3], frame.iloc[7, 2] = np.nan, np.nan
    write_file("m.csv", frame.to_csv())
    sample_sheet = (f"{name},{'ab'[index // 6]}\n" for index, name in enumerate(frame.columns))
    write_file("s.csv", "sample,condition\n" + "".join(sample_sheet))
    config = yaml.safe_load(ALL_ALGORITHMS_CONFIG)
    assert list(config["cluster"]) == get_registry().list_names(Algorithm)

    def run_and_read_tables(name, **options):
        assert not gk.run(config, name, **options).failures
        return read_deterministic_files(tmp_path / name)

    expected = run_and_read_tables("one", threads=1)
    assert run_and_read_tables("two", threads=2) == expected
    assert run_and_read_tables("two") == expected and gk.load("two").record["reused_tasks"] > 50
    assert run_and_read_tables("dask", client=client) == expected
    before = count_tasks_by_worker(client)
    assert len(before) == 2 and min(before.values()) > 0

    def kill_busy_worker():
        processes = client.run(os.getpid)
        while not (
            busy := [w for w, n in count_tasks_by_worker(client).items() if n > before[w] + 20]
        ):
            time.sleep(0.01)
        os.kill(processes[busy[0]], signal.SIGKILL)

    (kill_thread := threading.Thread(target=kill_busy_worker, daemon=True)).start()
    assert run_and_read_tables("killed", client=client) == expected
    assert not kill_thread.is_alive()
    client.wait_for_workers(2)
    assert count_tasks_by_worker(client).keys() != before.keys()


def test_task_payload_excludes_the_matrix_and_worker_plugins_are_removed(
    client, tmp_path, monkeypatch
):
    sizes, submit = [], client.submit
    monkeypatch.setattr(
        client, "submit", lambda *a, **k: sizes.append(len(a[2])) or submit(*a, **k)
    )
    data = {"simulate": {"design": "five_curves", "genes": 500, "samples": 100}}
    gk.run(
        SMALL_CONFIG | {"data": data, "validate": [{"fom": {"folds": 5}}]}, tmp_path, client=client
    )
    assert len(sizes) == 6 and max(sizes) < 0.05 * 8 * 500 * 100
    names = client.run(lambda dask_worker: list(dask_worker.plugins))
    assert not [
        name for plugin_names in names.values() for name in plugin_names if "genekin" in name
    ]


def test_cli_accepts_a_scheduler_address(client, write_file, run_cli):
    write_file("c.yaml", yaml.safe_dump(SMALL_CONFIG))
    before = sum(count_tasks_by_worker(client).values())
    assert run_cli("run", "c.yaml", "--scheduler", client.scheduler.address)[0] == 0
    assert run_cli("reproduce", "results", "--scheduler", client.scheduler.address)[0] == 0
    assert sum(count_tasks_by_worker(client).values()) == before + 2


def test_registered_plugins_reach_workers_and_failures_are_isolated(
    client, install_plugins, tmp_path
):
    get_registry().register(
        Metric("ones", lambda data: np.ones(190)),
        Algorithm("where", lambda *_: Fit(np.zeros(20, int), details={"process": os.getpid()})),
        Algorithm("faulty", lambda *_: 1 / 0),
    )
    analyses = {name: {"algorithm": name, "k": 1} for name in ("where", "faulty")}
    analyses["tree"] = {"algorithm": "hierarchical", "metric": "ones", "k": 2}
    run = gk.run(SMALL_CONFIG | {"cluster": analyses}, tmp_path, client=client)
    assert run["where"].process in client.run(os.getpid).values()
    assert list(run) == ["where", "tree"] and "ZeroDivisionError" in run.failures["faulty"]


def test_a_worker_with_another_instruction_set_is_rejected(client, tmp_path, monkeypatch):
    monkeypatch.setattr("genekin.kernel.get_instruction_set", lambda: "other")
    with pytest.raises(gk.ClusterError, match=r"another instruction set.*GENEKIN_INSTRUCTION_SET"):
        gk.run(SMALL_CONFIG, tmp_path, client=client)


def test_unreachable_scheduler_exits_with_status_2(write_file, run_cli, monkeypatch):
    with start_local_cluster(0) as cluster:
        address = cluster.scheduler_address
    monkeypatch.setattr("genekin.clustering.dask_executor._CONNECT_TIMEOUT_SECONDS", 0.3)
    status, _, stderr = run_cli(
        "run", write_file("c.yaml", yaml.safe_dump(SMALL_CONFIG)), "--scheduler", address
    )
    assert status == 2 and f"cannot reach a Dask scheduler at {address}" in stderr


@pytest.mark.slow
def test_late_worker_rejects_a_task_above_its_memory_limit(tmp_path):
    config = {
        "data": {"simulate": {"design": "blobs", "genes": 14000, "samples": 4}},
        "cluster": {"tree": {"algorithm": "hierarchical", "metric": "manhattan", "k": 3}},
    }
    with (
        start_local_cluster(0, memory_limit="500MB") as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):

        def start_worker_after_submission():
            while not cluster.scheduler.tasks and not is_finished.wait(0.05):
                pass
            cluster.scale(1)

        is_finished = threading.Event()
        threading.Thread(target=start_worker_after_submission, daemon=True).start()
        try:
            with pytest.raises(gk.InputError, match="needs about 810 MB of memory"):
                gk.run(config, tmp_path, client=client)
        finally:
            is_finished.set()

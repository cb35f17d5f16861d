"""`genekin benchmark`: expansion, scores, failures, resource usage, caching and the ranking."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import jsonschema
import numpy as np
import pandas as pd
import psutil
import pytest
import yaml
from scipy import stats

import genekin as gk
from genekin.contract.registry import discover_plugins
from genekin.pipeline.benchmarking.config import AGREEMENT_MEASURES, BenchmarkConfig
from genekin.pipeline.benchmarking.ranking import compute_signed_rank_p, rank_analyses
from genekin.plugin import Algorithm, Fit, Settings
from genekin.runtime import resource_usage

pytestmark = pytest.mark.filterwarnings("ignore::genekin.GenekinWarning")

CONFIG = """\
seeds: 1..2
datasets:
  files: {matrix: data/*.tsv, classes: data/*.labels.tsv}
  curves:
    simulate: five_curves
    grid: {simulate.noise: [0.5, 2]}
preprocess: [standardize]
cluster:
  kmeans: {algorithm: kmeans, k: true}
  tree:
    algorithm: hierarchical
    k: 2..4
    choose: silhouette
    grid:
      linkage: [ward, single]
  planned: {algorithm: kmeans, k: 2, preprocess: auto}
  auto: {recipe: auto}
"""
SCORE_COLUMNS = ["dataset", "analysis", "seed", "k", "verdict", "measure", "value", "error"]


@pytest.fixture
def config_path(write_file):
    for seed, name in enumerate(["first", "second"]):
        rng, samples = np.random.default_rng(seed), [f"s{index}" for index in range(12)]
        values = 8 + rng.normal(size=(60, 3)).repeat(4, axis=1) + rng.normal(0, 0.5, (60, 12))
        frame = pd.DataFrame(values, [f"g{index}" for index in range(60)], samples)
        classes = pd.Series(np.repeat(list("abc"), 4), samples, name="class")
        write_file(f"data/{name}.tsv", frame.to_csv(sep="\t", index_label="id"))
        write_file(f"data/{name}.labels.tsv", classes.to_csv(sep="\t", index_label="id"))
    return write_file("benchmark.yaml", CONFIG)


def test_scores_equal_those_of_separate_fits_and_are_cached(config_path, run_cli):
    completed = gk.benchmark(config_path)
    fits = completed.fits.set_index(["dataset", "analysis", "seed"])
    assert len(fits) == 4 * 5 * 2 and completed.failures.empty
    data = gk.preprocess(gk.simulate("five_curves", noise=2, seed=2), "standardize")
    expected = gk.score(gk.cluster(data, "kmeans", k=5, seed=2))
    assert fits.loc["curves[noise=2]", "kmeans", 2][list(expected)].to_dict() == expected
    result = gk.auto("data/first.tsv", classes="data/first.labels.tsv", axis="samples", seed=2)
    row = fits.loc["files/first", "auto", 2]
    assert (row["k"], row["verdict"]) == (result.k, result.verdict.structure)
    assert row["ami"] == gk.score(result)["ami"]
    assert "tree[linkage=single]" in completed.path.joinpath("ranking.tsv").read_text()
    assert "files/second" in completed.path.joinpath("report.html").read_text("utf-8")

    scores = Path("benchmark_results/scores.tsv").read_bytes()
    for path in config_path, "benchmark_results/config.yaml":
        status, stdout, _ = run_cli("benchmark", path, "--json")
        assert status == 0 and json.loads(stdout)["reused_fits"] == 40
        assert Path("benchmark_results/scores.tsv").read_bytes() == scores
    labels = Path("data/first.labels.tsv")
    labels.write_text(labels.read_text().replace("s0\ta", "s0\tb"))
    changed = gk.benchmark(config_path, overrides=["cluster.kmeans.starts=2", "report=false"])
    assert changed.record["reused_fits"] == 3 * 4 * 2
    assert not changed.path.joinpath("report.html").exists()
    with pytest.raises(gk.InputError, match="contains a benchmark"):
        gk.load(changed.path)


def test_check_and_the_schema_accept_a_benchmark(config_path, run_cli):
    status, stdout, _ = run_cli("check", config_path)
    assert status == 0 and "40 fits" in stdout and "files/first" in stdout
    assert "genekin benchmark" in run_cli("run", config_path)[2]
    schema = jsonschema.Draft202012Validator(json.loads(run_cli("schema")[1]))
    schema.validate(yaml.safe_load(CONFIG))
    for valid, invalid in ("seeds:", "seed:"), ("choose:", "chose:"), ("recipe: auto", "recipe: a"):
        assert not schema.is_valid(yaml.safe_load(CONFIG.replace(valid, invalid)))


@pytest.mark.parametrize(
    ("valid", "invalid", "message"),
    [
        ("1..2", "3", "line 1: seeds: write 1..3 for 3 seeds"),
        ("seeds: 1..2", "rank_by: fom", "line 1: rank_by: unknown measure 'fom'"),
        ("seeds: 1..2", "groups: '('", "line 1: groups: "),
        ("data/*.tsv", "data/*.csv", "line 3: datasets.files.matrix: there is no file matching"),
        ("*.labels", "*.label", "line 3: datasets.files.classes: there is no file"),
        ("*.tsv, classes: data/*.labels.tsv", "*t.tsv", "line 3: datasets.files: files/firs: it"),
        ("[0.5, 2]", "[0.5, -2]", "line 6: datasets.curves.grid.simulate.noise: should be"),
        ("[standardize]", "[standardize, auto]", "line 7: preprocess: `auto` inspects"),
        ("ward, single", "ward, singel", "line 15: cluster.tree.grid.linkage: unknown value"),
        ("ward, single", "ward, ward", "line 15: cluster.tree.grid.linkage: the value ward is"),
        ("[ward, single]", "ward", "line 15: cluster.tree.grid.linkage: expected a list"),
        ("linkage:", "linkages:", "line 15: cluster.tree.grid.linkages: unknown setting"),
        ("recipe: auto", "recipe: auto, k: 2", "line 17: cluster.auto.k: unknown setting"),
    ],
)
def test_config_errors_name_the_key_and_line(config_path, run_cli, valid, invalid, message):
    config_path.write_text(CONFIG.replace(valid, invalid))
    for command in "check", "benchmark":
        status, _, stderr = run_cli(command, config_path)
        assert status == 2 and message in stderr
    assert not Path("benchmark_results").exists()


def test_grid_varies_an_inherited_step():
    analysis = {"algorithm": "kmeans", "k": 2, "grid": {"preprocess.filter.top_variable": [5, 9]}}
    config = BenchmarkConfig.load(
        {
            "datasets": {"a": {"simulate": "blobs"}},
            "preprocess": [{"filter": {"top_variable": 50}}, "standardize"],
            "cluster": {"a": analysis},
        }
    )
    steps = config.methods["a[top_variable=9]"].steps
    assert steps[0].settings.top_variable == 9 and steps[1].plugin.name == "standardize"


@pytest.fixture
def run_actions(tmp_path):
    """Return a function that benchmarks a registered algorithm with each of the given actions."""

    class ActionSettings(Settings):
        action: str

    def fit(data, settings, k, rng):
        print("output of a plugin")
        if settings.action == "raise":
            raise KeyError("bug")
        if settings.action == "exit":
            os._exit(3)
        if settings.action == "allocate":
            [np.ones(100_000 // 8) for _ in range(1000)]
        time.sleep({"sleep": 0.3, "hang": 600}.get(settings.action, 0))
        deadline = time.thread_time() + 0.3 * (settings.action == "compute")
        while time.thread_time() < deadline:
            pass
        return Fit(np.arange(len(data.values)) % k)

    def run(actions, client=None, **settings):
        config = {
            "datasets": {"curves": lambda seed: gk.simulate("five_curves", seed=seed)},
            "cluster": {a: {"algorithm": "scripted", "k": 2, "action": a} for a in actions},
        }
        return gk.benchmark(config | settings, tmp_path / "out", threads=2, client=client)

    gk.register(Algorithm("scripted", fit, ActionSettings))
    yield run
    discover_plugins.cache_clear()


@pytest.mark.slow
def test_failed_fits_are_rows_and_rank_last(run_actions):
    completed = run_actions(["raise", "exit", "hang", "succeed"], timeout=3)
    errors = completed.failures.set_index("analysis")["error"]
    assert "KeyError" in errors["raise"] and "status 3" in errors["exit"]
    assert errors["hang"] == "exceeded the timeout of 3 s"
    assert completed.ranking["mean_rank"].tolist() == [1, 4, 4, 4]
    assert completed.ranking["analysis"][0] == "succeed"


def assert_usage_is_per_fit(run_actions, client=None):
    fits = run_actions(["compute", "sleep", "allocate"], client, seeds=[1, 2]).fits
    by_action = dict(list(fits.groupby("analysis")))
    assert by_action["compute"]["cpu_seconds"].between(0.3, 0.4).all()
    assert by_action["sleep"]["cpu_seconds"].max() < 0.1
    assert by_action["allocate"]["peak_memory_mb"].between(90, 120).all()
    assert by_action["sleep"]["peak_memory_mb"].max() < 10


def test_concurrent_fits_are_measured_separately(run_actions):
    assert_usage_is_per_fit(run_actions)


def test_peak_memory_is_sampled_without_a_high_water_mark(monkeypatch):
    monkeypatch.setattr(resource_usage, "_reset_high_water_mark", lambda: False)
    with resource_usage.measure_usage(usage := resource_usage.ResourceUsage()):
        array = np.ones(100_000_000 // 8)
        time.sleep(0.2)
        del array
    assert 80e6 < usage.peak_bytes < 130e6


@pytest.mark.slow
def test_dask_gives_the_same_scores_and_measures_each_fit(config_path, run_actions):
    distributed = pytest.importorskip("distributed")
    from test_dask import start_local_cluster

    expected = gk.benchmark(config_path, "local").scores[SCORE_COLUMNS]
    with start_local_cluster(2) as cluster, distributed.Client(cluster) as client:
        actual = gk.benchmark(config_path, "remote", client=client).scores[SCORE_COLUMNS]
        assert_usage_is_per_fit(run_actions, client)
    pd.testing.assert_frame_equal(actual, expected)


@pytest.mark.slow
def test_killed_benchmark_resumes_and_leaves_no_process(config_path):
    overrides = ["seeds=1..6"]
    command = [sys.executable, "-m", "genekin", "benchmark", config_path, "--set", *overrides]
    with subprocess.Popen(command) as process:
        while len(list(Path("benchmark_results").glob(".genekin/tasks/*"))) < 5:
            assert process.poll() is None
            time.sleep(0.01)
        workers = psutil.Process(process.pid).children()
        process.send_signal(getattr(signal, "SIGKILL", signal.SIGTERM))
    resumed = gk.benchmark(config_path, overrides=overrides)
    assert 4 <= resumed.record["reused_fits"] < 120
    assert workers and all(not w.is_running() or w.status() == "zombie" for w in workers)
    expected = gk.benchmark(config_path, "other", overrides=overrides, threads=1)
    pd.testing.assert_frame_equal(resumed.scores[SCORE_COLUMNS], expected.scores[SCORE_COLUMNS])


def test_validator_ranks_data_without_classes(tmp_path):
    config = {
        "datasets": {"unlabelled": gk.simulate("five_curves").to_frame()},
        "cluster": {name: {"algorithm": name, "k": 5} for name in ("random", "kmeans")},
        "validate": ["fom"],
        "rank_by": "fom",
    }
    assert gk.benchmark(config, tmp_path).ranking["analysis"].tolist() == ["kmeans", "random"]


def rank_scores(scores, seed_count=1, groups=None):
    """Rank the columns of `scores`, data sets x analyses, with the same scores at each seed."""
    rows = [
        (f"d{dataset}", f"a{analysis}", seed, value)
        for (dataset, analysis), value in np.ndenumerate(scores)
        for seed in range(seed_count)
    ]
    fits = pd.DataFrame(rows, columns=["dataset", "analysis", "seed", "adjusted_rand"])
    groups = groups or {name: name for name in fits["dataset"]}
    fits = fits.assign(cpu_seconds=0.0, peak_memory_mb=0.0)
    return rank_analyses(fits, AGREEMENT_MEASURES[0], groups).drop(columns="seed_sd")


def test_seeds_and_related_data_sets_add_no_evidence():
    scores = np.random.default_rng(0).random((12, 3)) + np.array([0, 0.6, 0.2])
    ranking = rank_scores(scores)
    interval = stats.ttest_1samp(scores[:, 1], 0).confidence_interval()
    assert ranking.loc[0, ["mean_score_low", "mean_score_high"]].tolist() == pytest.approx(interval)
    pd.testing.assert_frame_equal(rank_scores(scores, seed_count=20), ranking)
    groups = {f"d{index}": str(index % 12) for index in range(24)}
    pd.testing.assert_frame_equal(rank_scores(np.tile(scores, (2, 1)), groups=groups), ranking)
    assert rank_scores(scores[:1], seed_count=20)["mean_rank_low"].isna().all()


@pytest.mark.parametrize("size", [3, 9, 30, 600])
def test_signed_rank_test_matches_scipy(size):
    differences = np.random.default_rng(size).normal(0.2, 1, size)
    differences = differences.round() if size in (9, 600) else differences
    expected = stats.wilcoxon(differences).pvalue
    assert compute_signed_rank_p(differences) == pytest.approx(expected)

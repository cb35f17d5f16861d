"""Framework behavior common to all algorithms: numbering, selection of k, and determinism."""

import multiprocessing
import signal
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import genekin as gk
from oracles import SIX_ROWS, add_missing_values, is_same_partition, make_blobs

ANALYSES = {
    "kmeans": {"algorithm": "kmeans", "starts": 3},
    "by_shape": {"algorithm": "kmeans", "metric": "pearson", "starts": 2},
    "average": {"algorithm": "hierarchical", "metric": "pearson"},
    "ward": {"algorithm": "hierarchical", "linkage": "ward"},
    "single": {"algorithm": "hierarchical", "linkage": "single"},
    "complete": {"algorithm": "hierarchical", "linkage": "complete"},
    "random": {"algorithm": "random"},
}


@pytest.mark.slow
@pytest.mark.parametrize("name", ANALYSES)
@pytest.mark.parametrize("missing_fraction", [0, 0.02])
def test_results_are_bit_identical_at_any_thread_count(name, missing_fraction):
    x, outputs = add_missing_values(make_blobs(2300, 8, noise=2).round(1), missing_fraction), []
    for threads in 1, 2, 5:
        result = gk.cluster(x, **ANALYSES[name], k=[3, 8], threads=threads).at(8)
        scores = [
            gk.validate(result, validator, threads=threads)["value"].to_numpy().tobytes()
            for validator in ("silhouette", {"fom": {"folds": 2}})
        ]
        tree = b"" if result.tree is None else result.tree.tobytes()
        outputs.append((result.labels.tobytes(), tree, result.details, scores))
    assert outputs[0] == outputs[1] == outputs[2]


def test_python_api_equals_a_config_with_other_analyses(tmp_path):
    config = {
        "seed": 7,
        "data": {"simulate": {"design": "five_curves", "noise": 1.5, "genes": 90, "samples": 8}},
        "preprocess": ["standardize"],
        "cluster": {name: {**ANALYSES[name], "k": "2..6"} for name in ("random", "ward", "kmeans")},
        "validate": ["fom"],
    }
    run = gk.run(config, tmp_path)
    data = gk.simulate("five_curves", seed=7, noise=1.5, genes=90, samples=8)
    data = gk.preprocess(data, "standardize")
    for name in run:
        result = gk.cluster(data, **ANALYSES[name], k=range(2, 7), seed=7)
        assert_array_equal(result.labels, run[name].labels)
        scores = run.scores.query("analysis == @name and validator == 'fom'")
        assert_array_equal(gk.validate(result, "fom")["value"], scores["value"])
        single_k_result = gk.cluster(data, **ANALYSES[name], k=4, seed=7)
        assert_array_equal(single_k_result.labels, run[name].at(4).labels)


def test_clusters_are_numbered_by_peak_then_size_in_any_row_order():
    profiles = [[0, 0, 9]] * 3 + [[9, 0, 0]] * 2 + [[30, 20, 20]] * 4 + [[0, 9, 0]]
    expected = np.array([4] * 3 + [2] * 2 + [1] * 4 + [3])
    for seed in range(5):
        order = np.random.default_rng(seed).permutation(10)
        for algorithm in "kmeans", "hierarchical":
            labels = gk.cluster(np.array(profiles)[order], algorithm, k=4).labels
            assert_array_equal(labels, expected[order])


@pytest.mark.parametrize("name", ["kmeans", "average"])
def test_reordered_columns_give_the_same_clusters(name):
    frame = pd.DataFrame(add_missing_values(make_blobs(150, 9, noise=2), 0.05))
    frame.columns = [f"{hours}h" for hours in range(0, 18, 2)]
    results = [
        gk.cluster(
            gk.preprocess(gk.read(input_frame), {"impute": {"method": "time"}}, "standardize"),
            **ANALYSES[name],
            k=range(2, 9),
        )
        for input_frame in (frame, frame.sample(frac=1, axis=1, random_state=0))
    ]
    assert results[0].choice.values == pytest.approx(results[1].choice.values)
    assert_array_equal(results[0].labels, results[1].labels)


@pytest.mark.parametrize("true_k", [2, 3, 6])
@pytest.mark.parametrize("algorithm", ["kmeans", "hierarchical"])
def test_the_knee_finds_distinct_clusters(true_k, algorithm):
    result = gk.cluster(make_blobs(240, 18, k=true_k), algorithm, k=range(2, 21), choose="fom")
    assert result.k == true_k
    assert "knee" in result.choice.reason


@pytest.mark.parametrize("algorithm", ["random", "kmeans"])
@pytest.mark.parametrize("seed", range(4))
def test_a_flat_curve_has_no_knee(algorithm, seed):
    x = np.random.default_rng(seed).normal(size=(400, 12))
    choice = gk.cluster(x, algorithm, k=range(2, 11), seed=seed, choose="fom").choice
    assert choice.k == 2
    assert "does not fall" in choice.reason


def test_choose_names_the_deciding_measure():
    data = gk.read(make_blobs(120, 6, k=6, noise=0.2), classes=np.arange(120) % 6)
    for measure in "silhouette", "adjusted_rand":
        result = gk.cluster(data, "kmeans", k=range(2, 10), choose=measure)
        table = gk.validate(result, "agreement" if "rand" in measure else measure)
        table = table[table["measure"] == measure].set_index("k")["value"]
        assert result.k == table.idxmax()


def test_single_column_falls_back_to_the_silhouette():
    result = gk.cluster([[0], [0.1], [5], [5.1], [9], [9.1]], "kmeans", k=[2, 3, 4])
    assert result.k == 3
    assert "silhouette" in result.choice.reason


def test_samples_are_clustered_as_the_rows_of_the_transpose():
    frame = pd.DataFrame(make_blobs(12, 200).T).add_prefix("s")
    result = gk.cluster(frame, "hierarchical", metric="pearson", k=4, axis="samples")
    assert list(result.ids) == list(frame.columns)
    assert_array_equal(result.tree, gk.linkage(frame.T, "average", "pearson"))
    assert is_same_partition(result.sample_labels, np.arange(12) % 4)
    assert gk.cluster(frame, "kmeans", k=range(2, 8), axis="samples").k == 4


def test_confidence_on_many_rows_is_close_to_the_silhouette():
    from sklearn.metrics import silhouette_samples

    x = make_blobs(5200, 4)
    result = gk.cluster(x, "kmeans", k=4, starts=1)
    expected = silhouette_samples(x, result.labels).clip(0)
    assert abs(result.assignments["confidence"] - expected).max() < 0.05


def test_input_is_copied_and_result_arrays_are_read_only():
    x = SIX_ROWS.copy()
    result = gk.cluster(x, "kmeans", k=2)
    x[:] = 0
    assert_array_equal(result.data.values, SIX_ROWS)
    for array in result.labels, result.data.values:
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"algorithm": "kmean", "k": 2}, "Did you mean 'kmeans'"),
        ({"algorithm": "kmeans"}, "needs a number of clusters"),
        ({"algorithm": "kmeans", "k": 0}, "a positive integer"),
        ({"algorithm": "kmeans", "k": 2.5}, "a positive integer"),
        ({"algorithm": "kmeans", "k": range(1, 10**12)}, "at most 1,000"),
        ({"algorithm": "kmeans", "k": 2, "start": 1}, "Did you mean 'starts'"),
        ({"algorithm": "kmeans", "k": 2, "threads": 0}, "threads must be"),
        ({"algorithm": "kmeans", "k": 2, "axis": "sample"}, "Did you mean 'samples'"),
        ({"algorithm": "kmeans", "k": [2, 3], "choose": "silouette"}, "Did you mean 'silhouette'"),
        ({"algorithm": "hierarchical", "k": 2, "metric": "person"}, "Did you mean 'pearson'"),
    ],
)
def test_invalid_arguments_raise_input_error(arguments, message):
    with pytest.raises(gk.InputError, match=message):
        gk.cluster(SIX_ROWS, **arguments)


def compute_cluster_sizes(seed):
    return gk.cluster(make_blobs(3000, 5), "kmeans", k=4, seed=seed).sizes.tolist()


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_does_not_hang():
    expected = compute_cluster_sizes(1)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(compute_cluster_sizes, [1]).get(timeout=60) == expected


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGINT")
def test_sigint_interrupts_the_kernel():
    script = (
        "import genekin as gk, numpy as np\n"
        "x = np.random.default_rng(0).normal(size=(600_000, 50))\n"
        "gk.linkage(x[:9]); print(flush=True); gk.linkage(x, 'ward')"
    )
    command = [sys.executable, "-c", script]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        try:
            child.stdout.readline()
            time.sleep(2)
            child.send_signal(signal.SIGINT)
            assert b"KeyboardInterrupt" in child.communicate(timeout=60)[1]
        finally:
            child.kill()

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_equal

import genekin as gk
from oracles import add_missing_values, compute_scores, make_blobs

CLASSES = np.array(["a"] * 40 + ["b"] * 3 + [""] * 2)
TEMPLATE_VALUES = make_blobs(45, 5) @ np.triu(np.ones((5, 5)))


def get_class_values(data, name):
    return data.values[data.classes.to_numpy() == name]


def test_normal_mixture_preserves_class_means_and_covariances():
    data = gk.simulate("normal_mixture", gk.read(TEMPLATE_VALUES, classes=CLASSES), factor=2000)
    assert data.classes.value_counts().to_dict() == {"a": 80_000, "b": 6_000}
    for name in "ab":
        template, simulated = TEMPLATE_VALUES[name == CLASSES], get_class_values(data, name)
        sds = template.std(axis=0, ddof=1)
        assert_allclose(simulated.mean(axis=0) / sds, template.mean(axis=0) / sds, atol=0.05)
        assert_allclose(np.cov((simulated / sds).T), np.cov((template / sds).T), atol=0.06)
    assert np.linalg.matrix_rank(np.cov(get_class_values(data, "b").T), tol=1e-8) == 2


def test_resampling_keeps_the_marginals_and_drops_the_covariance():
    template = add_missing_values(TEMPLATE_VALUES, 0.1)
    simulated = get_class_values(
        gk.simulate("resampled", gk.read(template, classes=CLASSES), factor=500), "a"
    )
    for template_column, column in zip(template[:40].T, simulated.T, strict=True):
        assert set(column) == set(template_column[~np.isnan(template_column)])
    assert_allclose(np.corrcoef(simulated.T), np.eye(5), atol=0.03)


@pytest.mark.slow
@pytest.mark.parametrize("design", ["normal_mixture", "resampled"])
def test_config_and_python_api_simulate_the_same_matrix(design, write_file, tmp_path):
    frame = pd.DataFrame(
        add_missing_values(TEMPLATE_VALUES, 0.05), columns=["0h", "1h", "2h", "4h", "8h"]
    )
    frame.rename("g{}".format).to_csv(write_file("x.csv", ""))
    write_file("classes.csv", "".join(f"g{i},{name}\n" for i, name in enumerate(CLASSES[:43])))
    data = {
        "matrix": "x.csv",
        "classes": "classes.csv",
        "simulate": {"design": design, "factor": 2},
    }
    config = {"seed": 4, "data": data, "cluster": {"k": {"algorithm": "kmeans", "k": 2}}}
    run = gk.run(config, tmp_path / "out")
    expected = gk.simulate(design, gk.read("x.csv", classes="classes.csv"), factor=2, seed=4)
    assert_equal(run.data.values, expected.values)
    assert run.data.times.tolist() == [0, 1, 2, 4, 8] and len(run.record["inputs"]) == 2
    assert_equal(
        gk.run(tmp_path / "out/config.yaml", tmp_path / "again").data.values, expected.values
    )


@pytest.mark.parametrize(
    ("arguments", "settings", "message"),
    [
        (["resampled"], {}, "imitates real data"),
        (["resampled", TEMPLATE_VALUES], {}, "needs known classes"),
        (["cyclic", TEMPLATE_VALUES], {}, "imitates no data"),
        (["sine", TEMPLATE_VALUES], {}, "no replicates"),
        (["cyclic"], {"genes": 5}, "at least as many genes"),
        (["sine"], {"replicates": 10**12}, "at most"),
    ],
)
def test_invalid_simulation_raises_input_error(arguments, settings, message):
    with pytest.raises(gk.InputError, match=message):
        gk.simulate(*arguments, **settings)


def test_cyclic_has_zipf_sizes_and_one_phase_for_each_class():
    data = gk.simulate("cyclic")
    zipf = 1 / np.arange(1, 11)
    assert data.shape == (235, 24)
    assert_allclose(data.classes.value_counts(), 235 * zipf / zipf.sum(), atol=3)
    noiseless = gk.simulate("cyclic", jitter=(0, 0), gain=(3, 0), offset=(0, 0), genes=5000)
    assert_allclose(noiseless.values[:, :8], noiseless.values[:, 8:16], atol=1e-9)
    assert_allclose(np.corrcoef(get_class_values(noiseless, "phase_7")), 1)
    means, amplitudes = noiseless.values.mean(axis=1) / 3, noiseless.values.std(axis=1) * 2**0.5 / 3
    assert_allclose([means.std(), amplitudes.mean(), amplitudes.std()], [2, 3, 0.5], rtol=0.04)


@pytest.mark.parametrize(("noise", "replicates", "low", "high"), [(1, 20, 1, 1), (6, 1, 0.4, 0.7)])
def test_sine_adjusted_rand_is_in_the_documented_range(noise, replicates, low, high):
    data = gk.preprocess(gk.simulate("sine", noise=noise, replicates=replicates), "replicates")
    assert data.shape == (400, 20)
    result = gk.cluster(data, "hierarchical", metric="pearson", k=6)
    assert low <= compute_scores(result, "agreement")["adjusted_rand"] <= high


def test_sine_draws_error_standard_deviations_from_template_replicates():
    frame = pd.DataFrame([[0, 2**0.5], [0, 10 * 2**0.5]], columns=["a", "b"])
    template = gk.read(frame, samples=pd.DataFrame({"condition": ["x", "x"]}, frame.columns))
    data = gk.simulate("sine", template, replicates=500, genes=12, noise=2)
    sds = gk.preprocess(data, "replicates").cells["spread"]
    assert_allclose(sds, np.where(sds > 8, 20, 2), rtol=0.15)
    assert 0.3 < np.mean(sds > 8) < 0.7

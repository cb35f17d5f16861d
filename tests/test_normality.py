import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import genekin as gk
from genekin_plugins.validators.normality.statistics import UNIFORMITY
from oracles import NINE_POINTS, add_missing_values, compute_scores, make_blobs


def cluster_with_classes(x, class_count=1):
    return gk.cluster(gk.read(x, classes=np.arange(len(x)) % class_count), "random", k=2)


def test_normality_statistics_match_worked_example():
    result = cluster_with_classes(NINE_POINTS)
    summary, tests = (gk.validate(result, "normality", table=t) for t in ("normality", "aitchison"))
    assert_allclose(summary[["skewness", "kurtosis"]], [[1.097952, 5.199963]], atol=1e-6)
    assert summary["skewness_p"][0] == pytest.approx(stats.chi2.sf(9 * 1.097952 / 6, 4), abs=1e-6)
    expected = [
        [0.302129, 0.050114, 0.049984],
        [0.571622, 0.086816, 0.027255],
        [0.735925, 0.114382, 0.098182],
    ]
    assert tests["test"].tolist() == ["marginal", "marginal", "angle", "radius"]
    assert_allclose(tests.loc[[0, 2, 3], list(UNIFORMITY)], expected, atol=1e-6)
    powers = gk.validate(
        cluster_with_classes(np.c_[[1, 2, 3, 5, 8, 13, 40]]), "normality", table="normality"
    )
    assert powers["box_cox"][0] == pytest.approx(-0.13231, abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("steps", [[], ["center"]])
def test_normal_classes_are_rejected_at_the_nominal_rate(steps):
    x = gk.preprocess(make_blobs(60 * 300, 4, k=300) @ np.triu(np.ones((4, 4))), *steps).values
    actual = compute_scores(cluster_with_classes(x, 300), "normality", simulations=1999)
    assert_allclose(list(actual.values()), 0.05, atol=0.03)


def test_lognormal_classes_are_rejected_and_box_cox_suggests_the_log():
    logs = make_blobs(1500, 5, k=2, noise=0.7)
    raw, logged = cluster_with_classes(np.exp(logs), 2), cluster_with_classes(logs + 20, 2)
    assert min(compute_scores(raw, "normality").values()) > 0.9
    assert compute_scores(logged, "normality")["marginal_rejected"] < 0.25
    assert_allclose(gk.validate(raw, "normality", table="normality")["box_cox"], 0, atol=0.06)


def test_small_clusters_and_incomplete_rows_are_skipped_with_warnings():
    x = np.vstack(
        [add_missing_values(make_blobs(80, 6, k=2), 0.02), make_blobs(5, 6, k=1) + 50, [[-90] * 6]]
    )
    result = gk.cluster(x, "kmeans", k=[1, 4])
    with pytest.warns(gk.GenekinWarning) as recorded_warnings:
        table = (
            gk.validate(result, "normality", table="normality").query("k == 4").sort_values("rows")
        )
    assert table["marginal_rejected"].isna().tolist() == [True, False, False, False]
    assert table["skewness"].isna().tolist() == [True, True, False, False]
    assert table["rows"].sum() == (~np.isnan(x).any(axis=1)).sum() and len(recorded_warnings) == 2
    with pytest.raises(gk.InputError, match="no known classes"):
        gk.validate(result, "normality", groups="classes")

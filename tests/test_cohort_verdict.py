"""The verdict on samples whose clusters are stretched by shared continuous programs."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import genekin as gk
from genekin_plugins.algorithms.verdict.whitening import compute_whitening


def test_whitening_makes_the_clusters_round_and_retains_volumes():
    rng, classes = np.random.default_rng(0), np.arange(120) % 3
    points = rng.normal(size=(120, 4)) @ rng.normal(size=(4, 4)) + 5 * np.eye(4)[classes]
    whitening = compute_whitening(points, classes)
    covariance = sum(np.cov((points @ whitening)[classes == label].T) for label in range(3))
    assert_allclose(covariance / covariance[0, 0], np.eye(4), atol=1e-9)
    assert np.linalg.det(whitening) == pytest.approx(1)


@pytest.mark.slow
@pytest.mark.parametrize(("gene_count", "seed"), [(10_000, 1), (4000, 1), (4000, 2)])
def test_subtypes_that_share_programs_are_distinct(gene_count, seed):
    data = gk.simulate("cohort", genes=gene_count, seed=seed)
    result = gk.auto(data)
    assert (result.verdict.structure, result.k) == ("distinct", 4)
    assert gk.score(result, data.classes.to_numpy())["adjusted_rand"] > 0.95


@pytest.mark.slow
@pytest.mark.parametrize("seed", [2, 4])
def test_subtypes_weaker_than_the_programs_are_found(seed):
    data = gk.simulate("cohort", genes=4000, fold_change=1.8, seed=seed)
    result = gk.auto(data)
    assert (result.verdict.structure, result.k) == ("distinct", 4)
    assert gk.score(result, data.classes.to_numpy())["adjusted_rand"] > 0.95


@pytest.mark.slow
def test_overlapping_subtypes_are_the_parts_of_the_continuum():
    data = gk.simulate("cohort", genes=4000, fold_change=1.5, seed=202)
    assert gk.score(gk.auto(data), data.classes.to_numpy())["adjusted_rand"] > 0.8


@pytest.mark.slow
def test_a_merged_rare_subtype_is_a_runner_up():
    verdict = gk.auto(gk.simulate("cohort", genes=4000, fold_change=1.8, seed=203)).verdict
    assert verdict.k == 4 or (verdict.sure == "borderline" and 4 in verdict.runners_up)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 2])
def test_six_subtypes_are_neither_merged_nor_split_by_purity(seed):
    data = gk.simulate("cohort", genes=4000, samples=250, k=6, seed=seed)
    result = gk.auto(data)
    assert (result.verdict.structure, result.k) == ("distinct", 6)


@pytest.mark.parametrize("scale", [1, 1e-200])
def test_noisy_and_constant_columns_do_not_hide_subtypes(scale):
    rng, classes = np.random.default_rng(0), np.arange(90) % 3
    values = rng.normal(size=(90, 400))
    values[:, :60] += 1.5 * rng.normal(size=(3, 60))[classes]
    values[:, 60:120] += 4 * rng.normal(size=(90, 1)) * rng.normal(size=60)
    values[:, 120:180] *= 8
    values[:, -1] = 5
    result = gk.cluster(scale * values.T, "auto", axis="samples")
    assert result.verdict.structure == "distinct"
    assert gk.score(result, classes)["adjusted_rand"] == 1


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 2])
def test_programs_alone_are_a_continuum(seed):
    data = gk.simulate("cohort", genes=4000, k=1, seed=seed)
    assert gk.auto(data).verdict.structure == "continuum"

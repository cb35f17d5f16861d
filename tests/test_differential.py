"""The hierarchical model of two conditions."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import genekin as gk


def read_with_conditions(x, conditions=("control",) * 3 + ("treated",) * 3):
    names = [str(index) for index in range(len(conditions))]
    return gk.read(x, samples=pd.DataFrame({"condition": conditions}, index=names))


@pytest.mark.slow
@pytest.mark.parametrize("effects", ["heavy_tailed", "normal"])
def test_intervals_cover_data_from_the_model(effects):
    rng, covered = np.random.default_rng(0), []
    for seed in range(25):
        true_effects, variances = rng.normal(0.3, 1, 200), 1.5 / rng.gamma(4, size=(200, 1))
        x = rng.normal(size=(200, 6)) * np.sqrt(variances) + np.outer(
            true_effects, [0, 0, 0, 1, 1, 1]
        )
        x[rng.random(200) < 0.1, 4] = np.nan
        result = gk.cluster(
            read_with_conditions(x), "differential", effects=effects, chains=2, seed=seed
        )
        genes, ranks = result.tables["genes"], np.argsort(np.argsort(-np.abs(true_effects))) + 1
        covered.append(
            [
                (genes[f"{name}_low"] <= true_values) & (true_values <= genes[f"{name}_high"])
                for name, true_values in (("effect", true_effects), ("rank", ranks))
            ]
        )
        assert_allclose(genes[["p_biggest", "p_top"]].sum(), [1, 10])
    assert_allclose(np.mean(covered, axis=(0, 2)), 0.9, atol=0.03)


@pytest.mark.slow
def test_sparse_large_effects_are_detected_and_noise_has_no_calls():
    data = gk.simulate("two_conditions", genes=4000, changed=0.005, tau=4)
    true_effects, result = data.annotations["effect"].to_numpy(), gk.cluster(data, "differential")
    large = np.abs(true_effects) > 2
    assert large.sum() > 8
    assert_array_equal(result.labels[large], np.where(true_effects[large] > 0, 1, 2))
    assert not result.labels[true_effects == 0].any()
    for sd in 0.1, 10:
        noise = np.random.default_rng(0).normal(0, sd, (2000, 6))
        assert_array_equal(gk.cluster(read_with_conditions(noise), "differential").sizes, [0, 0])


def test_result_is_invariant_to_replicate_merging_order_and_threads():
    data = gk.simulate("two_conditions", missing=0.1)
    expected = gk.cluster(data, "differential", threads=1).tables["genes"]
    permuted = gk.read(data.to_frame().iloc[::-1, ::-1], samples=data.samples)
    for other in gk.preprocess(data, "replicates"), permuted:
        actual = gk.cluster(other, "differential").tables["genes"].set_index("id")
        assert_allclose(actual.loc[expected["id"]], expected.iloc[:, 1:], atol=1e-5)


def test_swapping_conditions_negates_the_effects():
    data = gk.simulate("two_conditions")
    forward, reverse = (gk.cluster(data, "differential", control=c) for c in ("control", "treated"))
    assert_allclose(forward.tables["genes"]["effect"], -reverse.tables["genes"]["effect"])


def test_ranks_and_joint_probabilities_match_planted_effects():
    x = np.random.default_rng(0).normal(0, 0.1, (100, 6))
    x[:4, 3:] += [[9], [-7], [5], [5]]
    x[98], x[99, :3] = 1, np.nan
    result = gk.cluster(read_with_conditions(x), "differential", top=3, genes=["2", "3"])
    genes = result.tables["genes"]
    assert genes["rank"][:2].tolist() == [1, 2]
    assert genes["p_top"][2:4].sum() == pytest.approx(1)
    assert (result.p_all_top, result.p_all_cutoff, result.p_any_biggest) == (0, 1, 0)
    assert list(result.reasons[98:]) == ["constant", "no value in one condition"]
    assert (
        gk.cluster(read_with_conditions(x), "differential", rank_by="down").tables["genes"]["rank"][
            1
        ]
        == 1
    )
    assert list(
        gk.cluster(read_with_conditions(x), "differential", control="Treated").labels[:2]
    ) == [2, 1]


@pytest.mark.parametrize(
    ("conditions", "settings", "message"),
    [
        ("aabbcc", {}, "Name two as `control` and `treated`"),
        ("aaaaaa", {}, "have 1 condition"),
        ("abcccc", {"control": "a", "treated": "b"}, "needs replicates"),
        ("aaabbb", {"control": "x"}, "unknown condition 'x'"),
        ("aaabbb", {"genes": ["y"]}, "y is not among"),
        ("aaabbb", {"axis": "samples"}, "Use `axis: genes`"),
    ],
)
def test_invalid_contrast_raises_input_error(conditions, settings, message):
    x = np.random.default_rng(0).normal(size=(20, 6))
    with pytest.raises(gk.InputError, match=message):
        gk.cluster(read_with_conditions(x, list(conditions)), "differential", **settings)


def test_counts_are_rejected_and_replicates_without_noise_are_not():
    rng = np.random.default_rng(0)
    with pytest.raises(gk.InputError, match="Add the step `counts`"):
        gk.cluster(
            read_with_conditions(rng.poisson(rng.lognormal(2, 2, (99, 1)), (99, 6))), "differential"
        )
    exact = np.outer([2.5, -2.5, 0.1], [0, 0, 0, 1, 1, 1])
    assert_array_equal(gk.cluster(read_with_conditions(exact), "differential").labels, [1, 2, 0])

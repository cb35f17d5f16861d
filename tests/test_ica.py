"""Independent components as overlapping layers."""

import itertools

import numpy as np
import pytest

import genekin as gk
from genekin import kernel
from genekin.errors import GenekinWarning
from oracles import compute_scores


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"missing": 0.2},
        {"k": 1},
        {"unrelated": 0},
        {"inverted": 0.5},
        pytest.param({"samples": 1200}, marks=pytest.mark.slow),
    ],
)
def test_planted_modules_are_recovered(settings):
    data = gk.simulate("planted_modules", genes=1000, **settings)
    result = gk.cluster(data, "ica", signed="inverted" not in settings)
    expected = [
        (np.flatnonzero(data.classes == label), np.arange(data.shape[1]))
        for label in set(data.classes) - {""}
    ]
    assert kernel.compute_consensus_score(result.layers, expected) >= 0.9


@pytest.mark.parametrize(("sample_count", "min_score"), [(16, 0.2), (20, 0.55)])
def test_modules_are_found_in_few_samples(sample_count, min_score):
    scores = []
    for seed in range(20, 23):
        data = gk.simulate("planted_modules", samples=sample_count, seed=seed)
        expected = [
            (np.flatnonzero(data.classes == label), np.arange(sample_count)) for label in "12345"
        ]
        layers = gk.cluster(data, "ica", restarts=6).layers
        scores.append(kernel.compute_consensus_score(layers, expected))
    assert np.mean(scores) >= min_score


@pytest.mark.parametrize("components", [None, 8])
@pytest.mark.parametrize("shape", [(2000, 100), (2000, 20), (2000, 10), (100, 300)])
def test_noise_has_no_layer(shape, components):
    rng = np.random.default_rng(0)
    values = rng.normal(size=shape) * rng.uniform(1, 2, shape[1])
    values[rng.random(shape) < rng.uniform(0, 0.3, shape[1])] = np.nan
    with pytest.warns(GenekinWarning, match="no layer is distinguishable from noise"):
        assert not gk.cluster(values, "ica", components=components, restarts=4).layers


def create_overlapping_modules():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(1000, 80))
    for start in 0, 40, 80:
        values[start : start + 60] += 2 * rng.normal(size=80)
    return values


def test_layers_overlap_and_ignore_thread_count_and_row_order():
    values = create_overlapping_modules()
    result = gk.cluster(values, "ica", threads=1)
    expected = [(np.arange(start, start + 60), np.arange(80)) for start in (0, 40, 80)]
    assert kernel.compute_consensus_score(result.layers, expected) >= 0.9
    assert result.tables["layer_genes"].equals(
        gk.cluster(values, "ica", threads=3).tables["layer_genes"]
    )
    np.testing.assert_array_equal(gk.cluster(values[::-1], "ica").labels[::-1], result.labels)


def test_coregulation_counts_each_pair_that_shares_any_layer_once():
    result = gk.cluster(create_overlapping_modules(), "ica")
    factors = {f"factor{start}": range(start, 200, 3 + start) for start in range(5)}
    regulators = {name: [str(gene) for gene in genes] for name, genes in factors.items()}
    bound_genes = set().union(*factors.values())

    def list_pairs(groups):
        members = (sorted(bound_genes.intersection(group)) for group in groups)
        return {pair for genes in members for pair in itertools.combinations(genes, 2)}

    pairs = list_pairs(layer.rows for layer in result.layers)
    exact = compute_scores(result, "coregulation", regulators=regulators)
    assert exact["pairs"] == len(pairs)
    assert exact["linked_pairs"] == len(pairs & list_pairs(factors.values()))
    sampled = compute_scores(result, "coregulation", regulators=regulators, partitions=4000)
    assert sampled["z"] == pytest.approx(exact["z"], rel=0.05, abs=0.05)


@pytest.mark.slow
def test_gasch_layers_are_coregulated_and_stable(public_data_directory):
    data = gk.read(public_data_directory / "gasch2000/gasch2000.tsv.gz")
    regulators = public_data_directory / "lee2002/tf_targets_p001.tsv"
    first, second = (gk.cluster(data, "ica", seed=seed) for seed in (0, 1))
    assert compute_scores(first, "coregulation", regulators=regulators)["z"] >= 80
    assert kernel.compute_consensus_score(first.layers, second.layers) >= 0.8


@pytest.mark.slow
def test_spellman_layers_are_coregulated(public_data_directory):
    data = gk.read(public_data_directory / "spellman1998/spellman-combined.txt.gz")
    regulators = public_data_directory / "lee2002/tf_targets_p001.tsv"
    results = (gk.cluster(data, "ica", seed=seed) for seed in range(3))
    scores = [compute_scores(result, "coregulation", regulators=regulators) for result in results]
    assert np.mean([score["z"] for score in scores]) >= 43

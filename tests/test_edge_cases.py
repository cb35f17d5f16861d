"""Edge-case matrices and corrupt files give a valid result or an `InputError`.

The environment variable ROUNDS sets the number of seeds.
"""

import os
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest

import fuzz
import genekin as gk
from genekin import kernel
from genekin.contract.declarations import Algorithm, Metric, Transform, Validator
from genekin.contract.registry import get_registry
from genekin.testing.fixtures import EDGE_CASES, replace_random_values

ROUNDS = int(os.environ.get("ROUNDS", 1))


SECOND_DATASET = gk.Dataset.of(np.random.default_rng(0).normal(size=(24, 6)), range(24))
SHORT_SCHEDULE = {"sweeps": 12, "chains": 2}
SETTINGS = {
    "hierarchical": [{"linkage": name} for name in kernel.LINKAGES]
    + [
        {"optimal_ordering": True, "column_tree": True},
        {"linkage": "centroid", "metric": "pearson"},
    ],
    "kmeans": [{}, {"metric": "pearson"}, {"init": "ward"}],
    "som": [{}, {"training": "online", "steps": 100}],
    "cast": [{}, {"metric": "euclidean"}],
    "gaussian_mixture": [
        {"max_iterations": 30} | extra_settings
        for extra_settings in ({}, {"prior": True}, {"outliers": "noise"}, {"outliers": "t"})
    ],
    "crc": [SHORT_SCHEDULE, SHORT_SCHEDULE | {"inversion": True, "max_shift": 1}],
    "imm": [SHORT_SCHEDULE],
    "consensus_clustering": [
        {"resamples": 3, "references": 19},
        {"resamples": 3, "references": 0, "by": "hierarchical", "metric": "pearson"},
    ],
    "two_way": [SHORT_SCHEDULE | {"form": form} for form in ("block", "gene", "sample", "sum")],
    "bayesian_plaid": [SHORT_SCHEDULE],
    "ica": [{"restarts": 2}, {"restarts": 2, "components": 3, "min_size": 1}],
    "factor_layers": [SHORT_SCHEDULE],
    "differential": [SHORT_SCHEDULE],
    "sklearn": [{"estimator": "KMeans"}, {"estimator": "DBSCAN"}],
    "stability": [{"resamples": 3}],
    "preservation": [{"data": SECOND_DATASET, "permutations": 10}],
    "gap": [{"references": 2}],
    "enrichment": [{"gene_sets": {"a": ["0", "1", "2"]}, "min_size": 1}],
    "coregulation": [{"regulators": {"a": ["0", "1", "2"], "b": ["1", "3"]}}],
    "consensus": [{"genes": {"a": ["0", "1"]}, "samples": {"a": ["0"]}}],
    "filter": [{"top_variable": 3}, {"max_fdr": 0.5}, {"min_fold_change": 2}],
    "filter_samples": [{"min_total": 1}, {"min_detected": 2}],
    "pca": [{}, {"scale": True}, {"reduce": "samples"}],
    "select": [{"genes": ["0"]}],
}


def generate_datasets(name, *, replicated=False, grouped=False):
    """Yield each edge-case dataset, with a random generator for further draws."""
    for seed in range(ROUNDS):
        for index, (title, perturb) in enumerate(EDGE_CASES.items()):
            rng = np.random.default_rng([seed, index, *name.encode()])
            x = rng.normal(size=(rng.integers(4, 25), rng.integers(2, 9)))
            x = perturb(x, rng)
            if seed and rng.random() < 0.3 and np.isfinite(x).all():
                x = replace_random_values(x, rng, 0.15, np.nan)
            print(f"seed {seed}: {title}, {x.shape}")
            columns = np.arange(x.shape[1])
            sample_sheet = pd.DataFrame(
                {"condition": columns % 2 if grouped else columns // 2}, columns.astype(str)
            )
            if name in ("align_batches", "remove_batch"):
                sample_sheet = sample_sheet.assign(batch=columns // 4, subject=columns // 2)
            with suppress(gk.InputError):
                data = gk.read(
                    x,
                    samples=sample_sheet if replicated or grouped else None,
                    classes=rng.integers(2, size=len(x)).tolist(),
                )
                yield gk.preprocess(data, "replicates") if replicated else data, rng


def assert_valid(result, row_count):
    for result_at_k in map(result.at, result.ks):
        assert result_at_k.labels.dtype.kind == "i" and result_at_k.labels.shape == (row_count,)
        assert 0 <= result_at_k.labels.min() <= result_at_k.labels.max() <= result_at_k.k
        assert not result_at_k.labels[result_at_k.reasons != ""].any()
        assert not (result_at_k.assignments["confidence"] < 0).any()
        assert not (result_at_k.assignments["confidence"] > 1 + 1e-9).any()
        assert result_at_k.tree is None or np.isfinite(result_at_k.tree).all()
    assert result.k in result.ks


def parametrize_plugins(kind):
    plugins = [
        plugin
        for plugin in get_registry().list_plugins(kind)
        if not getattr(plugin, "follows", False)
    ]
    cases = [
        (plugin, settings) for plugin in plugins for settings in SETTINGS.get(plugin.name, [{}])
    ]
    return pytest.mark.parametrize(("plugin", "settings"), cases, ids=[p.name for p, _ in cases])


@pytest.mark.slow
@parametrize_plugins(Algorithm)
def test_algorithm_returns_valid_result_or_input_error(plugin, settings):
    success_count = 0
    for data, rng in generate_datasets(plugin.name, grouped=plugin.name == "differential"):
        row_count = data.shape[0]
        ks = [None] * (plugin.k != "required") + [1, 2, row_count, row_count + 1, [1, 2, 3]] * (
            plugin.k != "never"
        )
        for index in rng.permutation(len(ks))[:3]:
            with suppress(gk.InputError):
                assert_valid(gk.cluster(data, plugin.name, k=ks[index], **settings), row_count)
                success_count += 1
    assert success_count > 3


def test_split_and_merge_return_valid_result_or_input_error():
    success_count = 0
    for data, _ in generate_datasets("revising"):
        for derive in lambda r: r.split(1), lambda r: r.split(1, 2), lambda r: r.merge(1, 2):
            with suppress(gk.InputError):
                assert_valid(derive(gk.cluster(data, "random", k=2)), data.shape[0])
                success_count += 1
    assert success_count > 3


@pytest.mark.slow
@parametrize_plugins(Metric)
def test_metric_returns_valid_distances_or_input_error(plugin, settings):
    success_count = 0
    for data, _ in generate_datasets(plugin.name, replicated=plugin.replicates):
        if plugin.name == "precomputed":
            first = abs(data.values[:, 0]) / 2
            data = gk.read((first[:, None] + first) * (1 - np.eye(len(first))))
        with suppress(gk.InputError):
            distances = gk.distances(data, plugin.name)
            assert not (np.isinf(distances) | (distances < 0)).any()
        for algorithm in "hierarchical", "diana", "kmedoids", "cast":
            with suppress(gk.InputError):
                assert_valid(gk.cluster(data, algorithm, k=2, metric=plugin.name), data.shape[0])
                success_count += 1
    assert success_count > 3


@pytest.mark.slow
@parametrize_plugins(Validator)
def test_validator_returns_valid_scores_or_input_error(plugin, settings):
    success_count = 0
    axis = "samples" if plugin.name == "markers" else "genes"
    for data, rng in generate_datasets(plugin.name):
        row_count = data.shape[axis == "samples"]
        for algorithm in "kmeans", "hierarchical":
            ks = sorted({1, min(2, row_count), int(rng.choice([1, row_count]))})
            with suppress(gk.InputError):
                result = gk.cluster(data, algorithm, k=ks, axis=axis)
                scores = gk.validate(result, plugin.name, **settings)
                assert set(scores["k"]) <= set(ks)
                success_count += 1
    assert success_count > 3


@parametrize_plugins(Transform)
def test_transform_accounts_for_every_gene_or_raises_input_error(plugin, settings):
    success_count = 0
    for data, _ in generate_datasets(plugin.name, grouped=True):
        for values in data.values, abs(data.values).round():
            with suppress(gk.InputError):
                transformed = gk.preprocess(data.with_values(values), {plugin.name: settings})
                assert not np.isinf(transformed.values).any()
                retained_count = len(transformed.get_input_axis("genes").ids)
                assert retained_count + (transformed.ledger["axis"] == "genes").sum() == len(values)
                success_count += 1
    assert success_count > 3


def test_parsers_raise_only_input_error_on_corrupt_files(tmp_path):
    rng, special_bytes = np.random.default_rng(0), list(b'\t\n,;"#!:-.0 a\xff')
    for parse, examples in fuzz.build_targets(tmp_path).values():
        for example in examples:
            content = example.replace("|", "\t").encode()
            (tmp_path / "whole.txt").write_bytes(content)
            parse(tmp_path / "whole.txt")
            for _ in range(15 * ROUNDS):
                start, noise = (
                    rng.integers(len(content)),
                    bytes(rng.choice(special_bytes, 2).tolist()),
                )
                end = start + int(rng.choice([0, 1, 5, 1000]))
                fuzz.try_parse(parse, tmp_path, content[:start] + noise + content[end:])

"""`wgcna`, `bicor`, the dynamic cut and the network export. R's numbers: peers/wgcna.R."""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import genekin as gk
from genekin import kernel

pytestmark = pytest.mark.filterwarnings("ignore::genekin.errors.GenekinWarning")


@cache
def read_reference(name):
    return pd.read_csv(Path(__file__).parent / "peers" / f"wgcna_{name}.tsv.gz", sep="\t")


def read_input(index):
    return read_reference(f"input_{index}").to_numpy(copy=True)


def mask_values(values):
    rows, columns = np.indices(values.shape) + 1
    return np.where((rows * 7919 + columns * 104729 + rows * columns**2) % 101 < 4, np.nan, values)


def compute_ari(labels, expected):
    """Return the adjusted Rand index, with the unassigned rows as one more cluster."""
    counts = pd.crosstab(np.asarray(labels), np.asarray(expected)).to_numpy()
    both, first, second, total = (
        np.sum(part * (part - 1.0)) for part in (counts, counts.sum(0), counts.sum(1), counts.sum())
    )
    null_level = first * second / total
    return 1.0 if counts.size == 1 else (both - null_level) / ((first + second) / 2 - null_level)


def fit_reference_case(case, **settings):
    values = read_input(case["input"])
    return gk.cluster(
        mask_values(values) if case["missing"] else values,
        "wgcna",
        **case[["network", "metric", "deep_split", "power"]].to_dict(),
        min_size=20,
        **settings,
    )


def simulate_modules(sample_count, **settings):
    return gk.simulate("planted_modules", genes=1000, samples=sample_count, k=4, **settings)


@pytest.mark.parametrize("name", read_reference("pairs").columns)
def test_bicor_and_overlap_match_r(name):
    *network_and_overlap, missing = name.split("-")
    values = read_input(1)
    values[0, :16], values[1, 9:22] = 0, 1
    distances = kernel.Distances.between(mask_values(values) if int(missing) else values, "bicor")
    if network_and_overlap != ["bicor"]:
        network, overlap = network_and_overlap
        distances = kernel.compute_topological_overlap(
            distances.to_condensed(), network, 5, signed_overlap=overlap == "signed"
        ).distances
    similarities = 1 - distances.compute_submatrix(range(20))[np.triu_indices(20, 1)]
    np.testing.assert_allclose(similarities, read_reference("pairs")[name], rtol=0, atol=1e-6)


def test_overlap_matches_the_formula_at_a_fractional_power():
    values = read_input(2)
    adjacency = ((1 + np.corrcoef(values)) / 2) ** 6.5 * (1 - np.eye(len(values)))
    sums = adjacency.sum(axis=1)
    expected = (adjacency @ adjacency + adjacency) / (np.minimum.outer(sums, sums) + 1 - adjacency)
    overlap = kernel.compute_topological_overlap(gk.distances(values, "pearson"), "signed", 6.5)
    pairs = np.triu_indices(len(values), 1)
    np.testing.assert_allclose(1 - overlap.distances.to_condensed(), expected[pairs], atol=1e-6)


@pytest.mark.parametrize("row_count", [2, 3, 17, 33, 145, 385, 1201])
def test_overlap_matches_the_formula_across_block_boundaries(row_count):
    values = np.random.default_rng(0).normal(size=(row_count, 5))
    adjacency = np.corrcoef(values) ** 3 * (1 - np.eye(row_count))
    sums = np.abs(adjacency).sum(axis=1)
    denominators = np.minimum.outer(sums, sums) + 1 - np.abs(adjacency)
    expected = np.abs(adjacency @ adjacency + adjacency) / denominators
    overlap = kernel.compute_topological_overlap(gk.distances(values, "pearson"), "unsigned", 3)
    pairs = np.triu_indices(row_count, 1)
    np.testing.assert_allclose(1 - overlap.distances.to_condensed(), expected[pairs], atol=1e-6)


@pytest.mark.slow
def test_quantized_overlap_matches_the_formula():
    """Identical rows give the largest sums, and the odd row count an incomplete pair of columns."""
    values = np.random.default_rng(0).normal(size=(4131, 8))
    values[:900] = values[0]
    adjacency = np.corrcoef(values) ** 5 * (1 - np.eye(len(values)))
    sums, rows = np.abs(adjacency).sum(axis=1), np.r_[:4131:41, 4130]
    denominators = np.minimum.outer(sums[rows], sums) + 1 - np.abs(adjacency[rows])
    expected = np.abs(adjacency[rows] @ adjacency + adjacency[rows]) / denominators
    expected[np.arange(len(rows)), rows] = 1
    overlap = kernel.compute_topological_overlap(gk.distances(values, "pearson"), "unsigned", 5)
    np.testing.assert_allclose(overlap.connectivities, sums, rtol=1e-6)
    actual = 1 - overlap.distances.compute_submatrix(rows, np.arange(len(values)))
    # Equal adjacencies all round the same way, by up to 0.5 of the 1,660 units that each has.
    np.testing.assert_allclose(actual, expected, atol=6e-4)
    assert np.abs(actual - expected)[rows >= 900, 900:].mean() < 2e-6


def test_dynamic_cut_matches_r():
    """Call the kernel, since `gk.cluster` sorts the rows and R's cores depend on their order."""
    for case in read_reference("cuts").itertuples():
        distances = kernel.Distances.between(read_input(case.input), "pearson")
        tree = distances.build_linkage(case.linkage)
        labels = kernel.cut_dynamic(
            tree, distances, min_size=case.min_size, deep_split=case.deep_split
        )
        assert compute_ari(labels, case.labels.split(",")) > 0.9999, case[:5]


@pytest.mark.parametrize("index", read_reference("modules").index)
def test_modules_match_r(index):
    case = read_reference("modules").loc[index]
    result = fit_reference_case(case, noise_filter=False)
    unmerged = result.tables["network_nodes"]["unmerged_module"]
    # Case 20 depends on the row order, which genekin makes canonical and R does not.
    min_ari = 0.94 if index == 20 else 0.99 if case["missing"] else 0.999
    assert compute_ari(unmerged, case["unmerged"].split(",")) > min_ari
    assert compute_ari(result.labels, case["labels"].split(",")) > min_ari


@pytest.mark.parametrize("index", read_reference("modules").index)
def test_noise_filter_stays_close_to_r_if_few_genes_are_unrelated(index):
    case = read_reference("modules").loc[index]
    # In case 3 the filter removes a module of R's. Case 20 depends on the row order.
    min_ari = 0.92 if index in (3, 20) else 0.95
    assert compute_ari(fit_reference_case(case).labels, case["labels"].split(",")) > min_ari


def test_power_table_matches_r():
    table, expected = gk.cluster(read_input(2), "wgcna").tables["power"], read_reference("powers")
    np.testing.assert_allclose(table["scale_free_fit"].abs(), expected["SFT.R.sq"], atol=1e-6)
    np.testing.assert_allclose(table["slope"], expected["slope"], atol=1e-6)
    np.testing.assert_allclose(table["mean_connectivity"], expected["mean.k."])


@pytest.mark.parametrize("sample_count", [30, 100, 500])
def test_planted_modules_are_recovered(sample_count):
    data = simulate_modules(sample_count)
    expected = np.searchsorted([100, 183, 250, 300], np.arange(1000), side="right")
    assert compute_ari(gk.cluster(data, "wgcna").labels, expected) > 0.9


@pytest.mark.parametrize("network", ["signed", "unsigned"])
@pytest.mark.parametrize("sample_count", [20, 50, 500])
def test_noise_has_no_modules(sample_count, network):
    values = np.random.default_rng(0).normal(size=(1000, sample_count))
    assert not gk.cluster(values, "wgcna", network=network).labels.any()


def test_result_is_independent_of_thread_count():
    values = mask_values(read_input(2))
    first, second = (gk.cluster(values, "wgcna", metric="bicor", threads=n) for n in (1, 3))
    np.testing.assert_array_equal(first.tree, second.tree)
    for name, table in first.tables.items():
        pd.testing.assert_frame_equal(table, second.tables[name], check_exact=True)


@pytest.mark.parametrize("algorithm", ["kmeans", "som", "kmedoids", "hierarchical", "diana"])
def test_bicor_ignores_outlying_values(algorithm):
    rng, expected = np.random.default_rng(0), np.arange(60) % 2
    values = rng.normal(size=(2, 40))[expected] + 0.3 * rng.normal(size=(60, 40))
    values[:30, 0] = 1000
    assert (
        compute_ari(
            gk.cluster(mask_values(values), algorithm, metric="bicor", k=2).labels, expected
        )
        == 1
    )


@pytest.mark.parametrize("algorithm", ["hierarchical", "diana", "imm", "consensus_clustering"])
def test_dynamic_cut_finds_separate_clusters(algorithm):
    rng, expected = np.random.default_rng(0), np.arange(120) % 3
    values = 5 * rng.normal(size=(3, 12))[expected] + 0.3 * rng.normal(size=(120, 12))
    assert compute_ari(gk.cluster(values, algorithm, height="dynamic").labels, expected) == 1


def test_dynamic_cut_of_a_consensus_tree_omits_small_clusters():
    rng, expected = np.random.default_rng(0), np.repeat([1, 2, 0], [40, 30, 8])
    values = 5 * rng.normal(size=(3, 12))[expected] + 0.3 * rng.normal(size=(78, 12))
    settings = {"by": {"algorithm": "hierarchical", "height": 5}, "references": 0}
    result = gk.cluster(values, "consensus_clustering", height="dynamic", **settings)
    assert compute_ari(result.labels, expected) == 1 and not result.labels[70:].any()
    assert sorted(result.tables["cluster_consensus"]["size"]) == [30, 40]
    assert list(result.tables["cluster_consensus"]["consensus"]) == [1, 1]


@pytest.mark.parametrize("algorithm", ["hierarchical", "diana", "imm", "consensus_clustering"])
@pytest.mark.parametrize("settings", [{"cut": "dynamic"}, {"dynamic_tree_cut": True}])
def test_unknown_setting_suggests_the_dynamic_cut(algorithm, settings):
    with pytest.raises(gk.InputError, match="Did you mean `height: dynamic`"):
        gk.cluster(read_input(1), algorithm, **settings)


def test_dynamic_cut_settings_are_validated():
    with pytest.raises(gk.InputError, match="deep_split applies only to the dynamic cut"):
        gk.cluster(read_input(1), "hierarchical", k=3, deep_split=4)
    with pytest.raises(gk.InputError, match="or `dynamic`"):
        gk.cluster(read_input(1), "hierarchical", height="auto")


def test_edges_are_the_strongest_of_each_module():
    values = read_input(3)
    result = gk.cluster(values, "wgcna", power=12, max_edges=50)
    overlap = kernel.compute_topological_overlap(gk.distances(values, "pearson"), "signed", 12)
    weights = pd.DataFrame(1 - overlap.distances.to_square(), result.ids, result.ids)
    for cluster, edges in result.tables["network_edges"].groupby("cluster"):
        ids = result.ids[result.labels == cluster]
        expected = np.sort(weights.loc[ids, ids].to_numpy()[np.triu_indices(len(ids), 1)])[::-1]
        np.testing.assert_allclose(edges["weight"], expected[:50], atol=1e-6)
        expected_weights = [weights.loc[edge.source, edge.target] for edge in edges.itertuples()]
        np.testing.assert_allclose(edges["weight"], expected_weights, atol=1e-6)


def test_network_exports_from_a_config_and_a_stored_result(tmp_path, run_cli):
    config = {
        "data": {"simulate": {"design": "planted_modules", "genes": 600, "k": 3}},
        "cluster": {"net": {"algorithm": "wgcna", "max_edges": 40}},
        "export": "cytoscape",
    }
    directory = gk.run(config, tmp_path / "run").path
    assert list((directory / "net").glob("*power.png"))
    assert run_cli("export", directory, "cytoscape", "--out", tmp_path / "files")[0] == 0
    edges, nodes = (
        pd.read_csv(tmp_path / "files" / f"net_cluster1_{part}.tsv", sep="\t")
        for part in ("edges", "nodes")
    )
    assert len(edges) == 40
    assert {*edges["source"], *edges["target"]} <= set(nodes["id"])
    for path in (tmp_path / "files").iterdir():
        assert path.read_text() == (directory / "net" / "export" / path.name).read_text()
    assert run_cli("export", directory, "cytoscape", "--out", tmp_path / "files")[0] == 2


def test_tree_axis_starts_near_the_lowest_merge():
    from matplotlib.figure import Figure

    from genekin.report.annotation_tracks import draw_tree

    tree, axes = gk.cluster(read_input(3), "wgcna", power=12).tree, Figure().add_subplot()
    draw_tree(axes, tree, kernel.get_leaf_order(tree))
    assert 0.9 * tree[:, 2].min() < axes.get_xlim()[1] < tree[:, 2].min()


def test_network_export_requires_a_network(tmp_path):
    with pytest.raises(gk.InputError, match="kmeans builds no network"):
        gk.export(gk.cluster(read_input(1), "kmeans", k=2), tmp_path, "cytoscape")


@pytest.mark.parametrize("method", ["average", "single"])
def test_bicor_tree_without_a_matrix_equals_scipy(method):
    from scipy.cluster import hierarchy

    values = np.random.default_rng(0).standard_t(3, (600, 9))
    values[:20, :6] = 0  # a median absolute deviation of 0
    assert not kernel.requires_distance_matrix(values, "bicor", method)
    distances = kernel.Distances.between(values, "bicor")
    expected = hierarchy.linkage(distances.to_condensed(), method)
    np.testing.assert_allclose(
        hierarchy.cophenet(distances.build_linkage(method)), hierarchy.cophenet(expected), atol=1e-9
    )


def add_batch_effects(values, batches, **sheet):
    """Return a dataset in which every second gene has an effect of each batch."""
    effects = np.random.default_rng(0).normal(0, 2, (len(values), batches.max() + 1))[:, batches]
    effects[::2] = 0
    frame = pd.DataFrame(values + effects).rename(index="g{}".format, columns="s{}".format)
    return gk.read(frame, samples=pd.DataFrame({"batch": batches, **sheet}, frame.columns))


@pytest.mark.parametrize("metric", ["pearson", "bicor"])
def test_declared_batches_form_no_module_and_hide_none(metric):
    values, batches = simulate_modules(60, missing=0.02).values.copy(), np.arange(60) % 3
    values[-1] = 0.1
    data = add_batch_effects(values, batches)
    expected = np.searchsorted([100, 183, 250, 300], np.arange(1000), side="right")
    assert compute_ari(gk.cluster(data, "wgcna", metric=metric).labels, expected) > 0.9
    assert compute_ari(gk.cluster(data, "wgcna", within_batches=False).labels, expected) < 0.5


@pytest.mark.parametrize("batch_size", [2, 20])
def test_noise_in_batches_has_no_modules(batch_size):
    values = np.random.default_rng(1).normal(size=(1000, 40))
    data = add_batch_effects(values, np.arange(40) // batch_size)
    assert not gk.cluster(data, "wgcna").labels.any()


def test_batches_must_leave_variation_to_correlate():
    values, batches = np.random.default_rng(0).normal(size=(100, 20)), np.arange(20) % 2
    with pytest.raises(gk.InputError, match="confounded with the condition"):
        gk.cluster(add_batch_effects(values, batches, condition=["a", "b"] * 10), "wgcna")
    with pytest.raises(gk.InputError, match="within_batches: false"):
        gk.cluster(add_batch_effects(values, np.arange(20).clip(1)), "wgcna")


@pytest.mark.parametrize("sample_count", [10, 20])
def test_noisy_samples_form_no_module(sample_count):
    rng = np.random.default_rng([sample_count, 0])
    values = rng.normal(size=(1000, sample_count)) * rng.lognormal(0, 0.4, sample_count)
    assert gk.cluster(values, "wgcna", noise_filter=False).k > 0
    assert gk.cluster(values, "wgcna").k == 0

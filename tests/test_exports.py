import io
import re

import numpy as np
import pandas as pd
import pytest
from Bio import Cluster, Phylo
from numpy.testing import assert_allclose, assert_equal
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform

import genekin as gk
from oracles import add_missing_values, is_same_partition, make_blobs

SPECIAL_IDS = ["NA", "a b_c", "it's (x):1,2;", "007", "[µ]"]


@pytest.fixture
def frame():
    x = add_missing_values(make_blobs(25, 7), 0.04)
    x[7] = np.nan
    return pd.DataFrame(x, [*SPECIAL_IDS, *(f"g{i}" for i in range(20))], list("abcdefg"))


def read_rows(path):
    return [line.split("\t") for line in path.read_text("utf-8").splitlines()]


def read_biopython_tree(path, leaves):
    """Read a GTR or ATR file, and return a Biopython tree and its leaves from left to right."""
    numbers, leaves_by_node, nodes = {name: index for index, name in enumerate(leaves)}, {}, []
    for name, left, right, similarity in read_rows(path):
        nodes.append(Cluster.Node(numbers[left], numbers[right], 1 - float(similarity)))
        numbers[name] = -len(nodes)
        leaves_by_node[name] = leaves_by_node.get(left, [left]) + leaves_by_node.get(right, [right])
    return Cluster.Tree(nodes), leaves_by_node[name]


@pytest.mark.parametrize("axis", ["genes", "samples"])
@pytest.mark.parametrize("ordering", [False, True])
def test_treeview_files_contain_both_trees_in_table_order(frame, tmp_path, axis, ordering):
    settings = {"metric": "pearson", "column_k": 3, "optimal_ordering": ordering}
    frame = frame if axis == "genes" else frame.dropna(how="all")
    result = gk.cluster(frame, "hierarchical", k=3, axis=axis, **settings)
    gk.export(result, tmp_path, "treeview", name="x")
    header, aids, _, *body = read_rows(tmp_path / "x.cdt")
    for extension, leaves, names, values in (
        ("gtr", [row[0] for row in body], [row[1] for row in body], frame),
        ("atr", aids[4:], header[4:], frame.T),
    ):
        tree, in_order = read_biopython_tree(tmp_path / f"x.{extension}", leaves)
        assert in_order == leaves
        assert [values.index[int(leaf[4:-1])] for leaf in leaves] == names
        expected = gk.linkage(values.loc[names], metric="pearson")
        assert_allclose([node.distance for node in tree[:]], expected[:, 2], atol=1e-9)
        assert is_same_partition(tree.cut(3), hierarchy.fcluster(expected, 3, "maxclust"))
    reloaded = gk.read(tmp_path / "x.cdt").to_frame()
    assert_equal(reloaded.to_numpy(), frame.loc[reloaded.index, reloaded.columns].to_numpy())


def test_tree_similarities_are_nonincreasing_and_end_at_zero(tmp_path):
    result = gk.cluster(make_blobs(80, 5), "hierarchical", linkage="centroid", k=2)
    assert not hierarchy.is_monotonic(result.tree)
    gk.export(result, tmp_path, "gtr")
    similarities = {}
    for name, left, right, similarity in read_rows(tmp_path / "clusters.gtr"):
        similarities[name] = float(similarity)
        assert similarities[name] <= min(similarities.get(left, 1), similarities.get(right, 1))
    assert similarities[name] == 0


def test_biopython_reads_the_table_of_a_partition(frame, tmp_path):
    result = gk.cluster(frame, "kmeans", k=4)
    gk.export(result, tmp_path, name="x")
    with (tmp_path / "x_K_G4.cdt").open(encoding="utf-8") as file:
        record = Cluster.read(file)
    values = np.where(record.mask, record.data, np.nan)
    assert_equal(values, frame.loc[record.geneid, record.expid].to_numpy())
    labels = dict(zip(result.ids, result.labels.astype(str), strict=True))
    groups = [[name, labels[name]] for name in record.geneid]
    assert read_rows(tmp_path / "x_K_G4.kgg") == [["ID", "GROUP"], *groups]
    assert [group for _, group in groups] == sorted(labels.values())[1:]


def test_biopython_reads_newick(frame, tmp_path):
    result = gk.cluster(frame, "diana", k=2, column_tree=True)
    row_tree_path, column_tree_path = gk.export(result, tmp_path, "newick")
    for path, tree, ids in (
        (row_tree_path, result.tree, result.ids[result.used]),
        (column_tree_path, result.column_tree, frame.columns),
    ):
        parsed_tree = Phylo.read(io.StringIO(path.read_text("utf-8")), "newick")
        leaves = parsed_tree.get_terminals()
        order = hierarchy.leaves_list(tree)
        assert [leaf.name for leaf in leaves] == list(ids[order])
        actual = [[parsed_tree.distance(a, b) / 2 for b in leaves] for a in leaves]
        assert_allclose(actual, squareform(hierarchy.cophenet(tree))[np.ix_(order, order)])


def test_newick_export_supports_trees_deeper_than_the_recursion_limit(tmp_path):
    result = gk.cluster(np.arange(3000)[:, None] ** 2, "hierarchical", linkage="single", k=2)
    (path,) = gk.export(result, tmp_path, "newick")
    assert path.read_text().count("(") == path.read_text().count(")") == 2999


def test_gct_gmt_and_cls_round_trip(frame, tmp_path):
    frame = frame.rename({"g1": "g5", "g3": "two\tcells"})
    result = gk.cluster(frame, "hierarchical", k=4, column_k=2)
    gct, cls, gmt = gk.export(result, tmp_path, ["GCT", "gmt"])
    reloaded = gk.read(gct, classes=cls)
    assert reloaded.shape == (24, 7) and "two cells" in reloaded.genes
    assert_equal(
        reloaded.to_frame().loc["007"][frame.columns].to_numpy(), frame.loc["007"].to_numpy()
    )
    assert reloaded.classes[frame.columns].tolist() == [
        f"cluster_{c}" for c in result.sample_labels
    ]
    descriptions = reloaded.annotations["Description"]
    sets = {name: genes for name, _, *genes in read_rows(gmt)}
    assert list(sets) == [f"cluster_{c}" for c in (1, 2, 3, 4)]
    for number, (name, genes) in enumerate(sets.items(), 1):
        expected = {gene.replace("\t", " ") for gene in result.ids[result.labels == number]}
        assert (
            sorted(genes)
            == sorted(expected)
            == sorted(set(descriptions.index[descriptions == name]))
        )


def test_invalid_export_raises_input_error_and_overwrites_nothing(frame, tmp_path):
    result = gk.cluster(frame, "kmeans", k=2)
    (tmp_path / "clusters.gmt").write_text("mine")
    for directory, formats, message in (
        (tmp_path, "all", "would overwrite"),
        (tmp_path, "newick", "builds no tree"),
        (tmp_path, "newik", "Did you mean 'newick'"),
        (tmp_path / "clusters.gmt", "gct", "cannot write"),
    ):
        with pytest.raises(gk.InputError, match=message):
            gk.export(result, directory, formats)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("export", "expected"),
    [(None, ".cdt .gct .gmt .gtr .kgg .nwk"), ("none", ""), (["newick", "gmt"], ".gmt .nwk")],
)
def test_run_exports_the_configured_formats(tmp_path, export, expected):
    config = {
        "data": {"simulate": {"design": "five_curves", "genes": 20, "samples": 4}},
        "cluster": {"tree": {"algorithm": "hierarchical", "k": 2}},
        "export": export,
    }
    gk.run(config, tmp_path / "first")
    gk.run(tmp_path / "first/config.yaml", tmp_path / "again")
    for run in "first", "again":
        assert sorted(p.suffix for p in tmp_path.glob(f"{run}/tree/export/*")) == expected.split()


def test_layout_matches_cluster_3(public_data_directory, tmp_path):
    reference_directory = public_data_directory / "formats/cluster3"

    def normalize_fields(row):
        kinds = [re.sub(r"^-?[\d.e-]+$", "0", re.sub(r"\d+X", "#X", field)) for field in row]
        return [kind.replace("NODE", "GENE").replace("ARRY", "GENE") for kind in kinds]

    settings = {"metric": "cosine", "linkage": "centroid", "column_tree": True}
    result = gk.cluster(
        gk.read(reference_directory / "spellman.cdt"), "hierarchical", k=2, **settings
    )
    gk.export(result, tmp_path, "treeview", name="spellman")
    for extension in "gtr", "atr":
        actual, expected = (
            read_rows(directory / f"spellman.{extension}")
            for directory in (tmp_path, reference_directory)
        )
        assert list(map(normalize_fields, actual)) == list(
            map(normalize_fields, expected[extension == "gtr" :])
        )
    actual, expected = (
        read_rows(directory / "spellman.cdt") for directory in (tmp_path, reference_directory)
    )
    assert actual.pop(2)[0] == "EWEIGHT"
    assert actual[0][:4] == ["GID", "ID", *expected[0][2:4]] and normalize_fields(
        actual[1]
    ) == normalize_fields(expected[1])
    assert sorted(sorted(normalize_fields(r[3:])) for r in actual[2:]) == sorted(
        sorted(normalize_fields(r[3:])) for r in expected[2:]
    )

    gk.export(
        gk.cluster(gk.read(reference_directory / "cyano.txt"), "kmeans", k=5),
        tmp_path,
        name="cyano",
    )
    for name in "cyano_K_G5.cdt", "cyano_K_G5.kgg":
        actual, expected = read_rows(tmp_path / name), read_rows(reference_directory / name)
        assert actual[0][1:] == expected[0][1:]
        assert sorted(map(normalize_fields, actual[1:])) == sorted(
            map(normalize_fields, expected[1:])
        )

"""Enrichment, co-regulation, the experiments needed, and the files that they read."""

import gzip
import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import stats

import genekin as gk
import third_party_plugins
from genekin import kernel
from oracles import NA, compute_scores, make_blobs

GENES = [f"YAL{i:03}W" for i in range(12)]
SETS = {"GO:0000001": GENES[:4], "GO:0000002": GENES[2:9], "GO:0000003": GENES[8:11]}
PAIRS = [(gene, term) for term, genes in SETS.items() for gene in genes]


def create_partition(labels, ids=None, **columns):
    """Return a result with these clusters, numbered from 1 by decreasing size."""
    frame = pd.DataFrame(
        {"x": np.array(labels, float), **columns}, index=ids or GENES[: len(labels)]
    )
    return gk.cluster(frame, "hierarchical", height=0.1)


def run_enrichment(result, gene_sets, **settings):
    settings = {"gene_sets": gene_sets, "min_size": 1, "fdr": 1} | settings
    return gk.validate(result, "enrichment", table="enrichment", **settings)


def format_gaf_line(gene, term, qualifier="", aspect="P"):
    fields = ["SGD", f"S{gene}", f"SYM{gene}", qualifier, term, "PMID:1", "IDA", "", aspect]
    return (
        "\t".join([*fields, '5" end', f"OLD|{gene}", "gene", "taxon:1", "20200101", "SGD"]) + "\n"
    )


def format_lines(rows, separator="\t"):
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


TWO_CLUSTERS = create_partition([0] * 5 + [1] * 7)


@pytest.mark.parametrize("total", [1, 20, 500, 30_000])
def test_hypergeometric_tails_equal_scipy(total):
    rng = np.random.default_rng(total)
    first, second = (total * rng.random((2, 3000)) ** 3).round().astype(int)
    overlaps = rng.integers(0, np.minimum(first, second) + 1)
    overlaps[::2] = rng.hypergeometric(first, total - first, second)[::2]
    expected = stats.hypergeom.sf(overlaps - 1, total, first, second)
    actual = kernel.compute_hypergeometric_tails(overlaps, first, second, total)
    assert_allclose(actual, expected, rtol=1e-9, atol=1e-290)


def test_tails_q_values_and_coregulation_match_worked_example():
    assert kernel.compute_hypergeometric_tails([3], 5, 6, 20) == pytest.approx(0.131321, abs=1e-6)
    q = kernel.benjamini_hochberg([0.01, 0.04, 0.03, 0.005, 0.2])
    assert_allclose(q, [0.025, 0.05, 0.05, 0.025, 0.2])
    factors = {"a": GENES[:3], "b": GENES[2:4], "c": GENES[4:7], "d": GENES[7:8], "e": GENES[:2]}
    actual = compute_scores(
        create_partition([0, 0, 0, 1, 1, 2, 2, 1]), "coregulation", regulators=factors
    )
    measures = [actual[name] for name in ("linked_pairs", "pairs", "chance_rate", "z")]
    assert_allclose(measures, [4, 7, 1.75 / 7, 2.129789], atol=1e-6)


def test_enrichment_equals_a_naive_count():
    """Ids are duplicated and differ in case; some rows are filtered, empty or unannotated."""
    rng = np.random.default_rng(0)
    ids, x = [f"g{i}" for i in rng.integers(250, size=300)], make_blobs(300, 4)
    x[:5] = NA
    sets = {f"t{t}": [f"G{i}" for i in rng.choice(400, rng.integers(2, 60))] for t in range(30)}
    data = gk.preprocess(pd.DataFrame(x, ids), {"filter": {"top_variable": 250}})
    result = gk.cluster(data, "kmeans", k=[3, 9])
    table = run_enrichment(result, sets, min_size=5, max_size=20, background="all").set_index(
        ["k", "cluster", "term"]
    )
    names = np.char.upper(ids)
    for k in result.ks:
        labels = result.at(k).labels
        background = set(names[labels > 0]) & set().union(*sets.values())
        terms = {t: background & set(genes) for t, genes in sets.items()}
        p = {}
        for cluster, (term, genes) in itertools.product(range(1, k + 1), terms.items()):
            cluster_genes = set(names[labels == cluster]) & background
            if 5 <= len(genes) <= 20:
                counts = (
                    len(cluster_genes & genes) - 1,
                    len(background),
                    len(genes),
                    len(cluster_genes),
                )
                p[cluster, term] = stats.hypergeom.sf(*counts)
        q = dict(zip(p, stats.false_discovery_control(list(p.values())), strict=True))
        actual = table.loc[k]
        assert {pair for pair in p if p[pair] < 1 - 1e-12} <= set(actual.index)
        assert_allclose(
            actual[["p", "q"]], [(p[pair], q[pair]) for pair in actual.index], rtol=1e-10
        )


GMT = format_lines([term, "na", *genes] for term, genes in SETS.items())
FILES = {
    "sets.gmt": GMT,
    "SETS.GMT.gz": gzip.compress(GMT.lower().replace("go:", "GO:").encode()),
    "padded.gmt": "# my sets\n\n" + GMT.replace("\n", "\t\t\r\n"),
    "commas.gmt": GMT.replace("\t", ","),
    "gmt.txt": GMT,
    "pairs.tsv": format_lines(PAIRS),
    "lists.csv": format_lines([SETS, *itertools.zip_longest(*SETS.values(), fillvalue="")], ","),
    "reversed.csv": "My gene sets\n\nTerm;Gene\n"
    + format_lines((pair[::-1] for pair in PAIRS), ";"),
    "named.csv": format_lines((g, t, f"set {t[-1]}") for g, t in PAIRS).replace("\t", ","),
    "r.txt": '"gene" "term"\n' + format_lines(((i, *pair) for i, pair in enumerate(PAIRS, 1)), " "),
    "biomart.csv": "Gene,Symbol,GO term accession\n"
    + format_lines(((g, f"s{g}", t) for g, t in PAIRS), ","),
    "topgo.map": format_lines((g, ", ".join(t for t in SETS if g in SETS[t])) for g in GENES),
    "go.gaf": "!gaf-version: 2.2\n"
    + "".join(format_gaf_line(*pair) for pair in PAIRS)
    + format_gaf_line(GENES[0], "GO:0000003", "NOT|involved_in")
    + format_gaf_line(GENES[11], "GO:0008150"),
    "slim.tab": format_lines((g, f"s{g}", f"S0{g[3:6]}", "P", f"n{t}", t, "ORF") for g, t in PAIRS)
    + format_lines([(GENES[11], "x", "S0011", "P", "other", "", "ORF")]),
}


@pytest.mark.parametrize("name", FILES)
def test_every_gene_set_format_gives_the_same_table(write_file, name):
    actual = run_enrichment(TWO_CLUSTERS, write_file(name, FILES[name]))
    assert_frame_equal(
        actual.drop(columns="name"), run_enrichment(TWO_CLUSTERS, SETS).drop(columns="name")
    )
    assert set(actual["background"]) == {11}


def test_term_and_name_columns_are_detected_or_selected(write_file):
    text = format_lines(
        [("kind", "set", "about", "gene")] + [("H", t[3:] + "x", f"n{t}", g) for g, t in PAIRS]
    )
    actual = run_enrichment(TWO_CLUSTERS, write_file("sets.tsv", text))
    assert dict(zip(actual["term"], actual["name"], strict=True))["0000001x"] == "nGO:0000001"
    assert set(run_enrichment(TWO_CLUSTERS, "sets.tsv", term_column="KIND")["term"]) == {"H"}


def test_ids_are_matched_through_a_mapping_column_or_synonyms(write_file):
    expected = run_enrichment(TWO_CLUSTERS, SETS).drop(columns="genes")
    probes = [f"p{i}_at" for i in range(12)]
    result = create_partition([0] * 5 + [1] * 7, probes, symbol=[gene.lower() for gene in GENES])
    with pytest.raises(gk.InputError, match=r"only 0 of 12 rows.*p0_at.*YAL000W.*`mapping`"):
        run_enrichment(create_partition([0] * 5 + [1] * 7, probes), SETS)
    mapping = write_file(
        "map.csv", "orf,n,probe\n" + format_lines(zip(GENES, range(12), probes, strict=True), ",")
    )
    for settings in {"mapping": mapping}, {"id_column": "Symbol"}, {}:
        assert_frame_equal(
            run_enrichment(result, SETS, **settings).drop(columns=["genes", "symbols"]), expected
        )
    # OLD is a synonym of every gene, so it is ambiguous and matches none.
    symbols = create_partition([0] * 5 + [1] * 7, ["OLD"] + [f"sym{gene}" for gene in GENES[1:]])
    actual = compute_scores(symbols, "enrichment", gene_sets=write_file("go.gaf", FILES["go.gaf"]))
    assert actual["matched"] == 10 / 12


def test_ids_that_differ_by_case_in_both_inputs_remain_distinct():
    result = create_partition([0, 0, 1, 1], ["dl", "ENSG00000000003.14", "Dl", "x"])
    actual = run_enrichment(result, {"a": ["dl", "ENSG00000000003"], "b": ["Dl", "X"]})
    assert set(actual["genes"]) == {"ENSG00000000003.14, dl", "Dl, x"}


def test_gene_named_like_a_column_header_is_retained(write_file):
    result = create_partition([0, 0, 1, 1], ["SET", "TF", "MYC", "JUN"])
    actual = run_enrichment(result, write_file("t.tsv", "SET\ta\nTF\ta\nMYC\tb\nJUN\tb\n"))
    assert set(actual["genes"]) == {"SET, TF", "JUN, MYC"}


OBO = """format-version: 1.2
data-version: releases/2020-01-01

[Term]
id: GO:0000001
name: A
namespace: biological_process

[Term]
id: GO:0000002
name: B
namespace: biological_process
is_a: GO:0000001 ! A
relationship: regulates GO:0000003 ! C
relationship: part_of GO:0000006 ! elsewhere

[Term]
id: GO:0000003
name: C
namespace: biological_process
is_a: GO:0000001 ! A

[Term]
id: GO:0000004
alt_id: GO:0000044
name: D
namespace: biological_process
is_a: GO:0000002 {source="x"} ! B
relationship: part_of GO:0000003 ! C

[Term]
id: GO:0000005
is_obsolete: true

[Term]
id: GO:0000006
name: elsewhere
namespace: cellular_component

[Typedef]
id: part_of
name: part of
"""


def test_annotations_propagate_to_ancestor_terms(write_file):
    sets = {f"GO:00000{t:02}": [GENES[i]] for i, t in enumerate([44, 2, 5, 6])}
    result, obo = create_partition([0] * 4), write_file("go.obo", OBO.replace("\n", "\r\n"))
    actual = run_enrichment(result, sets, ontology=obo, aspect="biological_process")
    assert dict(zip(actual["name"], actual["term_size"], strict=True)) == {
        "A": 2,
        "B": 2,
        "C": 1,
        "D": 1,
    }
    assert set(run_enrichment(result, sets, ontology=obo)["background"]) == {3}
    with pytest.raises(gk.InputError, match="has a cycle"):
        run_enrichment(
            result,
            sets,
            ontology=write_file("loop.obo", OBO.replace("name: A", "is_a: GO:0000004")),
        )
    with pytest.raises(gk.InputError, match="no gene set is a term"):
        run_enrichment(result, {"mine": GENES}, ontology=obo)


def test_rows_in_no_cluster_are_in_the_background_and_layers_are_tested(install_plugins):
    x = [[0, 0, 0, 1, 1, 1]] * 4 + [[0, 1, 0, 1, 0, 1]] * 8
    result = gk.cluster(pd.DataFrame(x, GENES), "stepminer", null_model="original")
    assert run_enrichment(result, SETS)["p"][0] == pytest.approx(1 / 330)
    assert (run_enrichment(result, SETS, background="assigned")["p"] == 1).all()
    install_plugins(third_party_plugins)
    layers = gk.cluster(pd.DataFrame(make_blobs(12, 3), GENES), "signs")
    sizes = run_enrichment(layers, {"all": GENES})["cluster_size"]
    assert list(sizes) == [len(layer.rows) for layer in layers.layers if len(layer.rows)]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("empty.gmt", "", "is empty"),
        ("one.txt", "a\nb\n", "needs a column of genes"),
        ("bad.gaf", "!gaf-version: 2.2\nSGD\tS1\tACT1\n", "line 2"),
        ("human.gmt", "A\tna\tTP53\tMYC\n", "In human.gmt: MYC, TP53"),
    ],
)
def test_invalid_gene_set_file_is_rejected_by_check(write_file, run_cli, name, text, message):
    write_file(name, text)
    config = "data: {simulate: five_curves}\ncluster: {a: {algorithm: kmeans, k: 2}}\n"
    write_file("c.yaml", config + f"validate: [enrichment: {{gene_sets: {name}}}]")
    status, _, stderr = run_cli("check", "c.yaml")
    assert status == 2 and message in stderr


def draw_regulators(rng, genes, regulator_count):
    return {
        f"f{f}": list(rng.choice(genes, rng.integers(1, len(genes) // 2 + 2)))
        for f in range(regulator_count)
    }


@pytest.mark.parametrize("seed", range(6))
def test_moments_equal_enumeration(seed):
    rng = np.random.default_rng(seed)
    row_count = 3 + seed
    factors = draw_regulators(rng, GENES[:row_count], 3) | {
        gene: [gene] for gene in GENES[:row_count]
    }
    labels = rng.permutation(np.minimum(np.arange(row_count) // 2, seed % 3 + 1))
    links = [
        (a, b)
        for a, b in itertools.combinations(range(row_count), 2)
        if any({GENES[a], GENES[b]} <= set(genes) for genes in factors.values())
    ]
    counts = [sum(p[a] == p[b] for a, b in links) for p in itertools.permutations(labels.tolist())]
    expected = (counts[0] - np.mean(counts)) / np.std(counts) if np.std(counts) else NA
    assert_allclose(
        compute_scores(create_partition(labels), "coregulation", regulators=factors)["z"], expected
    )


def test_z_is_standardized_under_random_labels_and_matches_sampling():
    genes, x = [str(i) for i in range(300)], make_blobs(300, 2)
    factors = {f"f{f}": genes[8 * f : 8 * f + 5 + f] for f in range(30)}
    result = gk.cluster(x, "random", k="2..201")
    table = gk.validate(result, "coregulation", regulators=factors)
    z = table.query("measure == 'z'")["value"]
    assert abs(z.mean()) < 0.2 and 0.85 < z.std() < 1.15
    result = gk.cluster(np.arange(300.0)[:, None], "kmeans", k=5)
    exact, sampled = (
        compute_scores(result, "coregulation", regulators=factors, partitions=n)
        for n in (None, 1000)
    )
    assert sampled["z"] == pytest.approx(exact["z"], rel=0.1)
    assert sampled["p"] == 1 / 1001


def test_a_gene_with_several_rows_counts_once():
    labels = [0, 0, 0, 1, 1, 2, 2, 1, 0, 2, 2]
    repeated = create_partition([*labels, 0, 0, 1], [*GENES[:11], *[GENES[0].lower()] * 3])
    once, many = (
        compute_scores(r, "coregulation", regulators=SETS)
        for r in (create_partition(labels), repeated)
    )
    assert once == many


def test_every_regulator_format_gives_the_same_scores(write_file):
    """The regulators are also genes of the matrix."""
    factors = dict(zip(GENES, SETS.values(), strict=False))
    p = pd.DataFrame(
        {f: [0.001 if g in factors[f] else 0.3 for g in GENES] for f in factors}, GENES
    )
    pairs = [(f, g) for f in factors for g in factors[f]]
    files = {
        "pairs.tsv": format_lines(pairs),
        "headed.csv": "target,TF\n" + format_lines((pair[::-1] for pair in pairs), ","),
        "long.tsv": "tf\ttarget\tp\n"
        + format_lines((f, g, p.loc[g, f]) for f in factors for g in GENES),
        "matrix.tsv": p.to_csv(sep="\t"),
        "turned.csv": p.T.to_csv(sep=";", decimal=","),
        "flags.csv": (p < 0.01).astype(int).to_csv(),
    }
    expected = compute_scores(TWO_CLUSTERS, "coregulation", regulators=factors)
    for name, text in files.items():
        assert (
            compute_scores(TWO_CLUSTERS, "coregulation", regulators=write_file(name, text))
            == expected
        ), name
    assert (
        compute_scores(TWO_CLUSTERS, "coregulation", regulators="matrix.tsv", cutoff=0.5)[
            "chance_rate"
        ]
        == 1
    )
    with pytest.raises(gk.InputError, match="must contain p-values"):
        compute_scores(
            TWO_CLUSTERS, "coregulation", regulators=write_file("logs.csv", (-np.log10(p)).to_csv())
        )


def test_score_increases_with_experiment_count_and_saturates():
    data = gk.simulate("five_curves", genes=100, samples=60, random_curves=True, noise=1.5)
    result = gk.cluster(data, "kmeans", k=[3, 5])
    settings = {"sizes": [2, 5, 40], "subsets": 12}
    curve = gk.validate(result, "experiments_needed", table="experiments_needed", **settings)
    curve_at_k = curve[curve["k"] == 5]
    assert list(curve_at_k["experiments"]) == [2, 5, 40, 60]
    assert curve_at_k["median"].is_monotonic_increasing and list(curve_at_k["subsets"]) == [
        12,
        12,
        12,
        1,
    ]
    assert curve_at_k["median"].iloc[-1] == compute_scores(result, "agreement", 5)["adjusted_rand"]
    assert compute_scores(result, "experiments_needed", 5, **settings) == {"experiments_needed": 40}
    assert np.isnan(
        compute_scores(result, "experiments_needed", 5, sizes=[2], subsets=3)["experiments_needed"]
    )


def test_subsets_keep_replicates_together_and_count_failures():
    result = gk.cluster(gk.simulate("steps", genes=20, times=6, replicates=2), "stepminer")
    curve = gk.validate(
        result, "experiments_needed", table="experiments_needed", sizes=[1, 2], subsets=4
    )
    assert curve[["experiments", "failed"]].to_numpy().tolist() == [[1, 4], [2, 0], [6, 0]]
    with pytest.raises(gk.InputError, match="only 6 experiments"):
        gk.validate(result, "experiments_needed", sizes=[7])
    with pytest.raises(gk.InputError, match="a reference to score against"):
        gk.validate(TWO_CLUSTERS, "experiments_needed")


@pytest.mark.slow
def test_run_with_all_annotation_validators_is_reproducible(write_file):
    path = write_file(
        "sets.gmt",
        format_lines(
            [f"<b>{c}", "na", *(f"g{20 * c + i}" for i in range(1, 21))] for c in range(5)
        ),
    )
    config = {
        "data": {"simulate": {"design": "five_curves", "genes": 100}},
        "preprocess": ["standardize"],
        "cluster": {"a": {"algorithm": "kmeans", "k": "3..6", "choose": "z"}},
        "validate": [
            {"enrichment": {"gene_sets": path}},
            {"coregulation": {"regulators": path}},
            {"experiments_needed": {"regulators": path, "subsets": 3}},
        ],
    }
    run = gk.run(config, "out")
    assert (run.failures, run["a"].k, list(run.record["inputs"])) == ({}, 5, ["../sets.gmt"])
    assert {"a/enrichment_terms.png", "a/experiments_needed_curve.png", "z.png"} <= set(
        run.record["files"]
    )
    repeated = gk.run("out/config.yaml", "again")
    for name, table in gk.load("out")["a"].tables.items():
        assert_frame_equal(table, repeated["a"].tables[name])

"""Samples in rows, long tables, Parquet, distance matrices and the formats that are rejected."""

import os

import numpy as np
import pandas as pd
import pytest
import yaml
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import pdist, squareform

import genekin as gk

ENSEMBL_IDS = [f"ENSG9{37 * index:010d}" for index in range(200)]
PANEL = "ACTR3B ANLN BAG1 BCL2 BIRC5 BLVRA CCNB1 CCNE1 CDC20 CDC6 CDH3 EGFR ERBB2 ESR1 FOXA1 KIT GC"
MOUSE_SYMBOLS = "Xkr4 Sox17 Mrpl15 Lypla1 Tcea1 Rgs20 Atp6v1h Oprk1 Rb1cc1 St18 Rrs1 Rpl7 Il17a Kit"
CELL_LINES = (
    "A549 MCF7 HELA K562 HEPG2 HCT116 PC3 DU145 U2OS SKOV3 HT29 CACO2 T47D BT474 RKO SW480 LNCAP "
    "THP1 HL60 RAJI"
)


def make_matrix(genes, samples, seed=0):
    values = np.random.default_rng(seed).normal(8, 2, (len(genes), len(samples))).round(3)
    return pd.DataFrame(values, list(genes), list(samples))


def make_names(pattern, name_count):
    return [pattern.format(index + 1) for index in range(name_count)]


def assert_matrix_equal(data, expected):
    assert sorted(data.genes) == sorted(expected.index)
    assert sorted(data.columns.ids) == sorted(expected.columns)
    assert_array_equal(data.to_frame().loc[expected.index, expected.columns], expected)


def melt_matrix(matrix, gene="gene", sample="sample", value="value"):
    return matrix.rename_axis(gene).reset_index().melt(gene, var_name=sample, value_name=value)


def test_patients_in_rows_are_transposed_and_clustered(write_file):
    rng, groups = np.random.default_rng(1), np.repeat(range(3), 10)
    values = rng.normal(7, 2, (200, 1)) + rng.normal(0, 1, (200, 3))[:, groups]
    values = (values + rng.normal(0, 0.3, values.shape)).round(2)
    expected = pd.DataFrame(values, ENSEMBL_IDS, make_names("patient{:02d}", 30))
    path = write_file("m.csv", expected.T.rename_axis("sample_id").to_csv())
    assert_matrix_equal(gk.read(path), expected)
    labels = gk.auto(path, axis="samples").labels
    assert len(set(labels)) == len(set(zip(labels, groups, strict=True))) == 3
    assert gk.read(path, transpose=False).shape == (30, 200)


TRANSPOSED = {
    "DepMap": (
        [f"{symbol} ({7000 + index})" for index, symbol in enumerate(PANEL.split())],
        make_names("ACH-{:06d}", 40),
        "",
        {},
        {},
    ),
    "clinical panel": (
        PANEL.split(),
        make_names("MB-{:04d}", 60),
        "patient_id",
        {"age_at_diagnosis": 61.5, "cancer_type": "ductal", "chemotherapy": 1},
        {"overall_survival": 0},
    ),
    "CuMiDa": (
        make_names("{}07_s_at", 50),
        make_names("8{}", 12),
        "samples",
        {"type": "basal"},
        {},
    ),
    "mouse symbols": (
        MOUSE_SYMBOLS.split(),
        ["wt_a", "wt_b", "ko_a", "ko_b"],
        "",
        {"Genotype": "wt", "Weight": 21.5},
        {"Lane": 2},
    ),
    "Arabidopsis": (make_names("AT1G{:05d}", 30), ["root", "leaf", "seed"], "tissue", {}, {}),
    "UCI pan-cancer": (
        make_names("gene_{}", 40),
        make_names("sample_{}", 9),
        "",
        {},
        {"Class": "A"},
    ),
    "RefSeq locus tags": (make_names("gene-ABC_RS{:05d}", 30), ["A1", "A2", "B1"], "", {}, {}),
    "Entrez ids": (make_names("{}13", 40), make_names("GSM10{:03d}", 8), "", {}, {}),
}


@pytest.mark.parametrize("container", ["file", "frame"])
@pytest.mark.parametrize("name", TRANSPOSED)
def test_samples_in_rows_need_no_option(write_file, name, container):
    genes, samples, id_heading, leading, trailing = TRANSPOSED[name]
    expected = make_matrix(genes, samples)
    table = pd.concat([pd.DataFrame(leading, samples), expected.T], axis=1).assign(**trailing)
    table = table.rename_axis(id_heading or None)
    data = gk.read(write_file("m.csv", table.to_csv()) if container == "file" else table)
    assert_matrix_equal(data, expected)
    assert data.samples.iloc[0].to_dict() == leading | trailing


@pytest.mark.parametrize(
    ("genes", "samples", "id_heading"),
    [
        (make_names("YAL{:03d}W", 40), PANEL.split(), ""),
        (PANEL.split(), CELL_LINES.split(), ""),
        (make_names("{}13", 50), CELL_LINES.split(), ""),
        (make_names("m{}", 30), PANEL.split(), "gene"),
        (ENSEMBL_IDS[:5], make_names("TCGA-A1-{:04d}", 30), "sample"),
        (make_names("x{}", 12), make_names("P1{:04d}", 30), "id"),
    ],
)
def test_genes_in_rows_are_not_transposed(write_file, genes, samples, id_heading):
    expected = make_matrix(genes, samples)
    assert_matrix_equal(
        gk.read(write_file("m.csv", expected.rename_axis(id_heading).to_csv())), expected
    )


def test_an_ambiguous_orientation_requires_the_option_or_a_sheet(write_file, run_cli):
    expected = make_matrix(PANEL.split(), make_names("x{}", 30))
    write_file("m.csv", expected.T.to_csv())
    status, _, error = run_cli("inspect", "m.csv")
    assert status == 2 and "--transpose" in error and "--no-transpose" in error
    assert "17 genes x 30 samples" in run_cli("inspect", "m.csv", "--transpose")[1]
    assert "30 genes x 17 samples" in run_cli("inspect", "m.csv", "--no-transpose")[1]
    sample_sheet = pd.DataFrame({"condition": ["a", "b"] * 15}, expected.columns)
    assert_matrix_equal(gk.read("m.csv", samples=sample_sheet), expected)


def test_serial_sample_names_in_a_wide_table_require_the_option(write_file):
    table = make_matrix(make_names("V{}", 50), make_names("s{:03d}", 8)).T
    with pytest.raises(gk.InputError, match="may have samples in rows"):
        gk.read(write_file("m.csv", table.to_csv()))


def test_a_sheet_that_lists_the_row_ids_transposes(write_file):
    expected = make_matrix(make_names("f{}", 5), ["a", "b", "c", "d", "e", "f"])
    sample_sheet = write_file("s.csv", "sample,condition\nf,y\ne,y\nd,y\nc,x\nb,x\na,x\n")
    for matrix in write_file("m.csv", expected.T.to_csv()), expected.T:
        data = gk.read(matrix, samples=sample_sheet)
        assert_matrix_equal(data, expected)
        assert list(data.conditions) == list("xxxyyy")


def test_transpose_applies_to_any_source(write_file):
    expected = make_matrix(["a", "b", "c"], ["x", "y"])
    assert_array_equal(gk.read(expected.to_numpy().T, transpose=True).values, expected)
    table = expected.T.assign(Description="")[["Description", "a", "b", "c"]].rename_axis("Name")
    path = write_file("m.gct", "#1.2\n2\t3\n" + table.to_csv(sep="\t"))
    assert_matrix_equal(gk.read(path, transpose=True), expected)


def test_transpose_is_retained_in_the_config(write_file):
    write_file("m.csv", make_matrix(make_names("f{}", 12), "abcd").T.to_csv())
    config = {
        "data": {"matrix": "m.csv", "transpose": True},
        "cluster": {"kmeans": {"algorithm": "kmeans", "k": 2}},
    }
    run = gk.run(config, "out")
    assert run.data.shape == (12, 4)
    assert yaml.safe_load((run.path / "config.yaml").read_text())["data"]["transpose"] is True


def test_a_word_among_transposed_values_is_reported(write_file):
    table = make_matrix(ENSEMBL_IDS[:9], "abcd").T.astype(object)
    table.iloc[2, 4] = "low"
    for matrix in write_file("m.csv", table.to_csv()), table:
        with pytest.raises(gk.InputError, match=rf"{ENSEMBL_IDS[4]}.*'low'"):
            gk.read(matrix)


def test_a_long_table_is_pivoted(write_file):
    samples = [f"d{day}_{replicate}" for day in (0, 1, 3, 7) for replicate in "abc"]
    expected = (make_matrix(make_names("g{:04d}", 80), samples) * 50).round()
    sample_sheet = pd.DataFrame(
        {"sex": ["F", "M"] * 6, "day": np.repeat([0, 1, 3, 7], 3), "animal": range(1, 13)}, samples
    ).assign(RIN=np.arange(70, 82) / 10)
    table = melt_matrix(expected, value="expression").join(sample_sheet, on="sample")
    for matrix in (
        write_file("m.csv", table.to_csv(index=False)),
        table.sample(frac=1, random_state=0),
    ):
        data = gk.read(matrix, time="day")
        assert_matrix_equal(data, expected)
        assert data.samples.loc[samples].to_dict() == sample_sheet.to_dict()
        assert_array_equal(data.times, sample_sheet["day"][data.columns.ids])


def make_reshape2_table():
    expected = make_matrix(make_names("CG{}", 30), ["head", "gut", "wing"])
    table = melt_matrix(expected, "Var1", "Var2")
    return table.set_axis(table.index + 1).to_csv(), expected


def make_factor_table():
    samples = [f"{c}_{t}_{r}" for c in ("mock", "virus") for t in (0, 6, 24) for r in (1, 2)]
    expected = make_matrix(MOUSE_SYMBOLS.split(), samples)
    table = melt_matrix(expected, "symbol", value="logcpm")
    table[["treatment", "hour", "rep"]] = table.pop("sample").str.split("_", expand=True)
    return table.to_csv(index=False, sep="\t"), expected


def make_qpcr_table():
    expected = make_matrix(["ACTB", "IL6", "TNF"], make_names("M{}", 24))
    table = melt_matrix(expected, "Target Name", "Sample Name", "CT")
    table.insert(0, "Well Position", [f"{'ABCDEFGH'[i // 12]}{i % 12 + 1}" for i in range(72)])
    return table.to_csv(index=False), expected


def make_proteomics_table():
    expected = make_matrix(make_names("Q9H{:03d}", 60), make_names("20240105_HeLa_{}", 6))
    expected = expected.mask(np.random.default_rng(0).random(expected.shape) < 0.3)
    table = melt_matrix(expected, "Protein.Group", "Run", "PG.MaxLFQ").dropna()
    return table[["Run", "Protein.Group", "PG.MaxLFQ"]].to_csv(index=False, sep="\t"), expected


def make_protein_atlas_table():
    expected = make_matrix(ENSEMBL_IDS[:20], ["adipose tissue", "adrenal gland", "liver", "lung"])
    table = melt_matrix(expected, "Gene", "Tissue", "nTPM").sort_values("Gene")
    table.insert(1, "Gene name", "S" + table["Gene"].str[-3:].replace("037", "000"))
    return table.to_csv(index=False, sep="\t"), expected


def make_entrez_table():
    expected = make_matrix(make_names("{}13", 25), ["0", "2", "8"])
    return melt_matrix(expected, "entrez_id", "time", "y").to_csv(index=False), expected


def make_headerless_table():
    expected = make_matrix(ENSEMBL_IDS[:20], ["a", "b", "c"])
    table = melt_matrix(expected)[["sample", "gene", "value"]]
    return table.to_csv(index=False, header=False, sep="\t"), expected


@pytest.mark.parametrize(
    "make_table",
    [
        make_reshape2_table,
        make_factor_table,
        make_qpcr_table,
        make_proteomics_table,
        make_protein_atlas_table,
        make_entrez_table,
        make_headerless_table,
    ],
)
def test_long_tables_of_other_tools_are_pivoted(write_file, make_table):
    text, expected = make_table()
    assert_matrix_equal(gk.read(write_file("m.txt", text)), expected)


def test_a_long_table_with_two_measures_requires_a_choice(write_file):
    expected = make_matrix(ENSEMBL_IDS[:20], "abc")
    table = melt_matrix(expected, value="tpm").assign(count=range(100, 160))
    path = write_file("m.csv", table.to_csv(index=False))
    with pytest.raises(gk.InputError, match=r"long table.*tpm, count.*`columns`"):
        gk.read(path)
    assert_matrix_equal(gk.read(path, columns="tpm"), expected)
    assert gk.read(path, columns=["tpm", "count"]).shape == (60, 2)


def test_a_long_table_with_indistinct_axes_requires_the_id(write_file):
    expected = make_matrix("abcde", "uvwx")
    path = write_file("m.csv", melt_matrix(expected, "p", "q").to_csv(index=False))
    with pytest.raises(gk.InputError, match="may be in 'p' or in 'q'"):
        gk.read(path)
    assert_matrix_equal(gk.read(path, id="q"), expected.T)


def test_technical_replicates_in_a_long_table_are_duplicates(write_file):
    expected = make_matrix(PANEL.split(), "abc")
    table = pd.concat([melt_matrix(expected - 1), melt_matrix(expected + 1)])
    data = gk.read(write_file("m.csv", table.to_csv(index=False)), duplicates="mean")
    assert_allclose(data.to_frame(), expected)


@pytest.mark.parametrize("seed", range(20))
def test_a_matrix_with_repeated_ids_and_categories_is_not_long(write_file, seed):
    rng = np.random.default_rng(seed)
    row_count, sample_count = rng.choice([12, 60, 400]), rng.integers(2, 7)
    columns = {
        "gene": [f"g{index}" for index in rng.integers(0, row_count // 3, row_count)],
        "biotype": rng.choice(list("abcdef"), row_count),
        **{f"s{j}": rng.poisson(rng.choice([2, 300]), row_count) for j in range(sample_count)},
    }
    data = gk.read(write_file("m.csv", pd.DataFrame(columns).to_csv(index=False)))
    assert data.shape == (row_count, sample_count)


@pytest.mark.parametrize("layout", ["index", "column", "transposed", "long", "float32", "entrez"])
def test_parquet_is_read(write_file, layout):
    pytest.importorskip("pyarrow")
    genes = make_names("10{:02d}", 20) if layout == "entrez" else ENSEMBL_IDS[:20]
    expected = make_matrix(genes, ["a", "b, c", "d"]) / 3
    expected.iloc[3, 1] = np.nan
    table = {
        "index": expected,
        "column": expected.assign(Length=1200).rename_axis("gene_id").reset_index(),
        "transposed": expected.T.assign(condition=pd.Categorical(["x", "x", "y"])),
        "long": melt_matrix(expected).astype({"sample": "category"}),
        "float32": expected.astype(np.float32),
        "entrez": expected.set_axis(pd.RangeIndex(1001, 1021)),
    }[layout]
    table.to_parquet(path := write_file("m.parquet", ""))
    data = gk.read(path)
    assert list(data.genes) == genes and list(data.columns.ids) == list(expected.columns)
    assert_allclose(data.values, expected, rtol=1e-7 if layout == "float32" else 0)


def test_invalid_parquet_raises_input_error(write_file):
    pytest.importorskip("pyarrow")
    pd.DataFrame({"gene": ["a"], "values": [[1.0, 2.0]]}).to_parquet(
        path := write_file("m.parquet", "")
    )
    with pytest.raises(gk.InputError, match="lists or structs in values"):
        gk.read(path)
    with pytest.raises(gk.InputError, match="cannot be read as Parquet"):
        gk.read(write_file("cut.parquet", path.read_bytes()[:-20]))


def make_distances(metric="euclidean"):
    points = np.random.default_rng(0).normal(size=(12, 5)) + 6 * np.eye(3, 5).repeat(4, axis=0)
    names = make_names("g{}", 12)
    return pd.DataFrame(squareform(pdist(points, metric)).round(3), names, names)


DISTANCE_FILES = {
    "square": lambda: make_distances().to_csv(),
    "R write.table": lambda: make_distances("correlation").to_csv(sep=" ", index_label=False),
    "lower triangle": lambda: make_distances().where(np.tri(12, dtype=bool)).to_csv(),
    "triangle without a diagonal": lambda: (
        make_distances().where(np.tri(12, k=-1, dtype=bool)).to_csv(na_rep="NA")
    ),
    "numpy.savetxt": lambda: make_distances().to_csv(sep=" ", header=False, index=False),
    "reordered columns": lambda: make_distances().iloc[:, ::-1].to_csv(sep="\t"),
    "pairs": lambda: melt_matrix(make_distances(), "gene1", "gene2", "dist").to_csv(index=False),
}


@pytest.mark.parametrize("name", DISTANCE_FILES)
def test_auto_rejects_distances(write_file, run_cli, name):
    status, _, error = run_cli("auto", write_file("m.txt", DISTANCE_FILES[name]()))
    assert status == 2 and "metric: precomputed" in error


def test_distances_must_be_declared(write_file, run_cli):
    path = write_file("m.csv", make_distances().to_csv())
    assert "metric: precomputed" in run_cli("inspect", path)[2]
    with pytest.raises(gk.InputError, match="precomputed"):
        gk.cluster(gk.read(path), "hierarchical", k=3)
    labels = gk.cluster(gk.read(path), "hierarchical", k=3, metric="precomputed").labels
    assert len(set(zip(labels, np.repeat(range(3), 4), strict=True))) == 3
    write_file("c.yaml", "data: m.csv\ncluster: {tree: {algorithm: hierarchical, k: 3}}\n")
    assert run_cli("check", "c.yaml", "--set", "preprocess=[standardize]")[0] == 2
    assert run_cli("check", "c.yaml", "--set", "cluster.tree.metric=precomputed")[0] == 0


def test_a_square_matrix_of_counts_is_not_distances():
    counts = np.random.default_rng(0).poisson(20, (12, 12)) * (1 - np.eye(12))
    assert gk.cluster(counts, "kmeans", k=2).k == 2


COUNTS = np.random.default_rng(0).poisson(0.5, (60, 40))


def test_totals_are_neither_genes_nor_samples(write_file):
    expected = make_matrix(ENSEMBL_IDS[:30], "abc")
    totals = expected.assign(Total=1.5).T.assign(__no_feature=2.5)
    assert_matrix_equal(gk.read(write_file("m.csv", totals.to_csv())), expected)
    long_text = melt_matrix(totals.T).to_csv(index=False)
    assert_matrix_equal(gk.read(write_file("m.csv", long_text)), expected)


@pytest.mark.parametrize("role", ["matrix", "directory", "sheet", "per-sample file"])
def test_a_path_that_is_not_utf8(write_file, run_cli, role):
    name = os.fsdecode(b"caf\xe9")
    matrix = make_matrix(make_names("g{}", 30), "abcd")
    try:
        write_file(f"{name}/m.csv", matrix.to_csv())
    except (OSError, UnicodeError):
        pytest.skip("the file system accepts only UTF-8 names")
    for sample, file_name in zip(matrix, ["a", "b", "c", name], strict=True):
        write_file(f"counts/{file_name}.txt", matrix[sample].to_csv(sep="\t", header=False))
    sample_sheet = write_file(f"{name}.txt", "sample,note\na,x\nb,x\nc,y\nd,y\n")
    arguments = {
        "matrix": [write_file(f"{name}.csv", matrix.to_csv())],
        "directory": [f"{name}/m.csv"],
        "sheet": [write_file("m.csv", matrix.to_csv()), "--samples", sample_sheet],
        "per-sample file": ["counts"],
    }[role]
    status, _, error = run_cli("auto", *arguments)
    assert status == 2 and r"caf\xe9" in error and "Rename it" in error
    assert gk.read(arguments[0]).shape == (30, 4)

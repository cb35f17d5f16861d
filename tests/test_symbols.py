import numpy as np
import pandas as pd
import pytest

import genekin as gk

SYMBOLS = [
    *("TP53", "BRCA1", "MYC", "GAPDH", "HLA-DRB1", "C1orf43", "ACTB", "IL6", "CXCL8", "NKX2-1"),
    *("SOX9", "FKBP5", "DUSP1", "KLF15", "PER1", "MT-CO1", "ZBTB16", "CDKN1A", "EGFR", "VEGFA"),
]
ROW_COUNT = len(SYMBOLS)
IDS = [f"ENSG{index:011d}" for index in range(ROW_COUNT)]
OTHER_COLUMNS = {
    "biotype": ["protein_coding", "lncRNA"] * 10,
    "description": [f"{symbol} binding protein" for symbol in SYMBOLS],
    "refseq": [f"NM_{1000 + 37 * index:06d}" for index in range(ROW_COUNT)],
    "uniprot": [
        f"Q9{letter}{index % 10}K{index % 7}" for index, letter in enumerate("ABCDEFGHIJKLMNPQRSTU")
    ],
    "orf": [f"Y{letter}L0{index:02d}W" for index, letter in enumerate("ABCDEFGHIJKLMNOPABCD")],
    "band": [f"{index + 1}q{index + 11}.2" for index in range(ROW_COUNT)],
    "peptide": [
        "ACDEFGHIKLMNPQRSTVWY"[index % 9 : index % 9 + 8 + index % 5] for index in range(ROW_COUNT)
    ],
    "module": ["red", "blue", "tan", "cyan", "pink", "green", "black", "brown", "grey", "plum"] * 2,
    "entrez": [str(7157 + index) for index in range(ROW_COUNT)],
    "length": np.arange(ROW_COUNT),
}


def build_dataset(columns, ids=IDS):
    values = np.random.default_rng(0).normal(size=(ROW_COUNT, 6))
    return gk.Dataset.of(values, ids, annotations=pd.DataFrame(columns))


@pytest.mark.parametrize("heading", ["symbol", "V7", "Description", "Genname"])
def test_symbols_are_recognised_by_value(heading):
    assert list(build_dataset(OTHER_COLUMNS | {heading: SYMBOLS}).rows.symbols) == SYMBOLS


def test_other_annotations_are_not_symbols():
    rows = build_dataset(OTHER_COLUMNS).rows
    assert rows.symbols is None
    assert list(rows.display_names) == IDS


@pytest.mark.parametrize("name", ["description", "refseq", "entrez"])
def test_heading_does_not_override_values(name):
    assert (
        list(build_dataset({"gene_name": OTHER_COLUMNS[name], "x": SYMBOLS}).rows.symbols)
        == SYMBOLS
    )


def test_heading_breaks_a_tie():
    assert (
        list(build_dataset({"alias": SYMBOLS[::-1], "hgnc_symbol": SYMBOLS}).rows.symbols)
        == SYMBOLS
    )


def test_aliases_do_not_replace_ids_that_are_symbols():
    assert build_dataset({"alias": SYMBOLS[::-1], "symbol": SYMBOLS}, SYMBOLS).rows.symbols is None


def test_display_names_fall_back_to_ids():
    data = build_dataset({"symbol": [None, "---", "A1 /// A2", *SYMBOLS[3:]]})
    rows = data.without_rows(np.arange(ROW_COUNT) > 3, "excluded").rows
    assert list(rows.symbols) == ["", "", "A1 /// A2", *SYMBOLS[3:]]
    assert list(rows.display_names) == [*IDS[:2], "A1 /// A2", "GAPDH"]


def test_samples_have_no_symbols():
    data = gk.Dataset.of(np.ones((2, ROW_COUNT)), sheet=pd.DataFrame({"name": SYMBOLS}))
    assert data.orient_by_axis("samples").rows.symbols is None


def build_clustered_table():
    values = np.random.default_rng(0).normal(size=(ROW_COUNT, 6))
    values[:10, :3] += 6
    table = pd.DataFrame(values, pd.Index(IDS, name="id"), list("abcdef"))
    table.insert(0, "V2", SYMBOLS)
    return table


def test_every_gene_table_ends_with_symbols(tmp_path):
    build_clustered_table().to_csv(tmp_path / "m.csv")
    config = {
        "data": {"matrix": tmp_path / "m.csv"},
        "preprocess": [{"select": {"drop_genes": IDS[:1]}}],
        "cluster": {"crc": {"algorithm": "crc", "sweeps": 10}},
    }
    run = gk.run(config, tmp_path / "out")
    assert not run.failures
    assert list(run.clusters.columns) == ["id", "crc", "note", "symbol"]
    symbols_by_id = dict(zip(IDS, SYMBOLS, strict=True))
    names = "clusters crc/assignments crc/labels crc/memberships crc/tables/members"
    tables = [pd.read_csv(run.path / f"{name}.tsv", sep="\t") for name in names.split()]
    loaded = gk.load(run.path)["crc"]
    for table in [
        *tables,
        loaded.assignments,
        loaded.tables["members"],
        run["crc"].tables["members"],
    ]:
        assert table.columns[-1] == "symbol"
        assert list(table["symbol"]) == [symbols_by_id[gene_id] for gene_id in table["id"]]
    assert np.array_equal(loaded.memberships, run["crc"].memberships)
    worksheets = pd.read_excel(run.path / "supplement.xlsx", sheet_name=None)
    assert list(worksheets["Genes"]["V2"]) == SYMBOLS
    assert (
        list(worksheets["Values"]["symbol"]) == list(worksheets["Members"]["symbol"]) == SYMBOLS[1:]
    )


def test_sample_tables_have_no_symbols():
    result = gk.cluster(build_clustered_table(), "kmeans", k=2, axis="samples")
    assert "symbol" not in result.assignments


@pytest.mark.parametrize("names", [SYMBOLS, IDS, SYMBOLS[:5] + IDS[5:]])
def test_gene_sets_match_by_id_or_symbol(names):
    result = gk.cluster(build_clustered_table(), "kmeans", k=2)
    gene_sets = {"first": names[:10], "second": names[10:]}
    table = gk.validate(result, "enrichment", table="enrichment", gene_sets=gene_sets)
    row = table.set_index("term").loc["first"]
    assert (row["overlap"], row["background"]) == (10, 20)
    assert (row["genes"], row["symbols"]) == (", ".join(IDS[:10]), ", ".join(SYMBOLS[:10]))


def test_fission_gene_sets_match_by_symbol(public_data_directory):
    data = gk.read(public_data_directory / "rnaseq/fission_counts.tsv.gz")
    result = gk.cluster(gk.preprocess(data, "counts"), "kmeans", k=2, starts=1)
    gene_sets = {"stress": ["atf1", "sty1", "pcr1", "ctt1", "gpd1", "pap1"]}
    table = gk.validate(result, "enrichment", table="enrichment", gene_sets=gene_sets)
    assert set(table["term_size"]) == {6}

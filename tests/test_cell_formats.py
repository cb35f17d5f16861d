"""Matrix Market files, 10x directories and HDF5 files, and the parts of an h5ad file."""

import gzip
import itertools
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.io
from numpy.testing import assert_array_equal
from scipy import sparse

import genekin as gk

h5py, anndata = pytest.importorskip("h5py"), pytest.importorskip("anndata")
pytestmark = pytest.mark.filterwarnings("ignore::genekin.GenekinWarning")

GENES = [f"ENSG{index:011d}" for index in range(60)]
SYMBOLS = [f"{chr(65 + index % 26)}{chr(65 + index // 26)}K{index}" for index in range(60)]
BARCODES = ["".join("ACGT"[n >> shift & 3] for shift in range(0, 32, 2)) + "-1" for n in range(40)]
BANNER = "%%MatrixMarket matrix coordinate integer general\n"


def simulate_counts(seed, gene_count=60, cell_count=40):
    rng = np.random.default_rng(seed)
    return rng.poisson(rng.lognormal(-1, 1.5, (gene_count, 1)) * rng.lognormal(0, 0.2, cell_count))


COUNTS = simulate_counts(0)


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_text(name, text):
    (path := Path(name)).parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(text.encode()) if name.endswith(".gz") else text.encode())
    return path


def write_matrix(name, matrix, **options):
    scipy.io.mmwrite("plain.mtx", matrix, **options)
    text = Path("plain.mtx").read_text()
    Path("plain.mtx").unlink()
    return write_text(name, text)


def write_directory(prefix, counts=COUNTS, genes=GENES, types=("Gene Expression",) * 60):
    write_matrix(f"{prefix}matrix.mtx.gz", sparse.coo_array(counts))
    write_text(f"{prefix}barcodes.tsv.gz", "\n".join(BARCODES[: counts.shape[1]]) + "\n")
    lines = (f"{gene}\t{SYMBOLS[GENES.index(gene)]}\t{kind}\n" for gene, kind in zip(genes, types))  # noqa: B905
    write_text(f"{prefix}features.tsv.gz", "".join(lines))


def write_hdf5(name, counts=COUNTS, groups=("matrix",)):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    matrix = sparse.csc_array(counts)
    with h5py.File(name, "w") as file:
        for group in map(file.create_group, groups):
            group["data"], group["shape"] = matrix.data.astype(np.int32), matrix.shape
            group["indices"], group["indptr"] = matrix.indices.astype(np.int64), matrix.indptr
            group["barcodes"] = np.array(BARCODES[: counts.shape[1]], "S")
            keys = (
                ("features/id", "features/name") if "matrix" in groups else ("genes", "gene_names")
            )
            group[keys[0]], group[keys[1]] = np.array(GENES, "S"), np.array(SYMBOLS, "S")
    return name


def assert_is_named_matrix(data):
    assert data.sparse is not None and data.default_axis == "samples"
    assert_array_equal(data.values, COUNTS)
    assert (list(data.genes), list(data.columns.ids)) == (GENES, BARCODES)


@pytest.mark.parametrize("name", ["matrix.mtx", "GSM1_matrix.mtx.gz", "counts.txt"])
@pytest.mark.parametrize("has_cells_in_rows", [False, True])
def test_orientation_of_a_matrix_without_name_files_is_detected(name, has_cells_in_rows):
    write_matrix(name, sparse.coo_array(COUNTS.T if has_cells_in_rows else COUNTS))
    assert_array_equal(gk.read(name).values, COUNTS)
    assert_array_equal(gk.read(name, transpose=not has_cells_in_rows).values, COUNTS.T)


def test_ambiguous_orientation_requires_transpose_or_the_comment_of_cell_ranger():
    rng = np.random.default_rng(0)
    counts = rng.poisson(3 * rng.lognormal(0, 0.6, 40), (60, 40))
    with pytest.raises(gk.InputError, match=r"transpose: true.*transpose: false"):
        gk.read(write_matrix("m.mtx", sparse.coo_array(counts)))
    write_matrix("m.mtx", sparse.coo_array(counts), comment='metadata_json: {"format_version": 2}')
    assert_array_equal(gk.read("m.mtx").values, counts)


@pytest.mark.slow
def test_auto_reads_a_matrix_market_file_as_genes_and_cells(run_cli):
    write_matrix("matrix.mtx", sparse.coo_array(COUNTS), comment="metadata_json: {}")
    assert run_cli("auto", "matrix.mtx", "--out", "out")[0] == 0
    run = gk.load("out")
    assert (run.data.rows.size, run.data.columns.size, run["auto"].axis) == (60, 40, "samples")


@pytest.mark.parametrize("is_symmetric", [False, True])
@pytest.mark.parametrize("container", [np.asarray, sparse.coo_array])
@pytest.mark.parametrize("scale", [1, 0.1, 2**24 + 1])
def test_values_equal_those_that_scipy_wrote(container, scale, is_symmetric):
    values = scale * (COUNTS[:40] + COUNTS[:40].T if is_symmetric else COUNTS)
    write_matrix("m.mtx", container(values), symmetry="symmetric" if is_symmetric else "general")
    assert_array_equal(gk.read("m.mtx", transpose=False).values, values)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"{BANNER}2 2 2\n1 1 1e+05\n2 2 1.5 ", [[1e5, 0], [0, 1.5]]),
        (f"\ufeff{BANNER}%\r\n\r\n2\t2\t2\r\n1\t2\t3\r\n\r\n1 2 4\r\n", [[0, 7], [0, 0]]),
        (BANNER.replace("integer", "pattern") + "2 2 1\n2 1\n", [[0, 0], [1, 0]]),
    ],
)
def test_variations_of_the_text_are_read(text, expected):
    assert_array_equal(gk.read(write_text("m.mtx", text), transpose=False).values, expected)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("3 3 2\n1 1 1\n", "only 1, so it is truncated"),
        ("3 3 2\n1 1 1\n2 2", "line 4: expected a row from 1 to 3"),
        ("3 3 1\n1 1 1\n2 2 2\n", "declares 1 entries in line 2, but has more"),
        ("3 3 2\n1 1 1\n4 1 1\n", "line 4.*'4 1 1'"),
        ("3 3 1\n0 1 1\n", "line 3"),
        ("3 3 1\n1.5 1 1\n", "line 3"),
        ("3 3 1\n1 1 1,5\n", "line 3"),
        ("3 3 1\n1 1 1 7\n", "line 3"),
        ("3 3 1\n1 1 inf\n", "infinite"),
        ("3 3\n", "line 2: expected the numbers"),
        ("3 3 999999999999\n1 1 1\n", "cannot hold"),
        ("3 999999999999 1\n1 1 1\n", "1 to 20,000,000"),
    ],
)
def test_invalid_matrix_market_text_is_rejected(body, message):
    with pytest.raises(gk.InputError, match=message):
        gk.read(write_text("m.mtx", BANNER + body), transpose=False)


def test_line_numbers_and_truncation_are_reported_beyond_the_first_block():
    text = f"{BANNER}3 3 900001\n" + "1 2 3\n" * 900_000
    with pytest.raises(gk.InputError, match="line 900003:"):
        gk.read(write_text("m.mtx", text + "1 x 3\n"))
    path = write_text("m.mtx.gz", text + "1 1 3\n")
    assert gk.read(path, transpose=False).values[0].tolist() == [3, 2_700_000, 0]
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(gk.InputError, match="corrupt or truncated"):
        gk.read(path)


@pytest.mark.parametrize(
    ("names", "header", "has_cells_in_rows"),
    [
        (("hg19/matrix.mtx", "hg19/genes.tsv", "hg19/barcodes.tsv"), "", False),
        (("GSM1_a_matrix.mtx.gz", "GSE9_features.tsv.gz", "GSM1_a_barcodes.tsv.gz"), "", False),
        (("count_matrix.mtx", "all_genes.csv", "cell_metadata.csv"), "x\n", True),
        (("cells_x_genes.mtx", "cells_x_genes.genes.txt", "cells_x_genes.barcodes.txt"), "", True),
        (("quants_mat.mtx", "quants_mat_cols.txt", "quants_mat_rows.txt"), "", True),
        (("E-1.mtx", "E-1.mtx_rows", "E-1.mtx_cols"), "", False),
    ],
)
def test_name_files_are_found_and_give_the_orientation(names, header, has_cells_in_rows):
    write_matrix(f"run/{names[0]}", sparse.coo_array(COUNTS.T if has_cells_in_rows else COUNTS))
    write_text(f"run/{names[1]}", header + "\n".join(GENES))
    write_text(f"run/{names[2]}", header + "\n".join(BARCODES))
    write_text("run/GSM1_b_barcodes.tsv", "AAAC-1\n")
    write_text("run/analysis/clusters.csv", "Barcode,Cluster\nAAAC-1,1\nAAAG-1,2\n")
    assert_is_named_matrix(gk.read("run"))
    assert_is_named_matrix(gk.read(f"run/{names[0]}"))


def test_name_files_from_r_are_read_without_their_row_numbers():
    write_matrix("m.mtx", sparse.coo_array(COUNTS))
    write_text("a.csv", '"","x"\n' + "".join(f'"{n}","{g}"\n' for n, g in enumerate(GENES, 1)))
    write_text("b.txt", '"x"\n' + "".join(f'"{n}" "{b}"\n' for n, b in enumerate(BARCODES, 1)))
    assert_is_named_matrix(gk.read("m.mtx", features="a.csv", barcodes="b.txt"))


@pytest.mark.parametrize("barcodes", [BARCODES[:-1], [*BARCODES, "TTTT-1"]])
def test_name_file_of_another_length_is_rejected(barcodes):
    write_directory("run/")
    write_text("run/barcodes.tsv.gz", "\n".join(barcodes))
    with pytest.raises(gk.InputError, match=f"40 columns.*barcodes.tsv.gz has {len(barcodes)}"):
        gk.read("run")


def test_other_feature_types_are_excluded_and_symbols_are_kept():
    write_directory(
        "run/",
        types=["Gene Expression"] * 55
        + ["gene_expression", "Gene\xa0Expression"]
        + ["Antibody Capture"] * 3,
    )
    data = gk.read("run")
    assert_array_equal(data.values, COUNTS[:57])
    assert list(data.rows.display_names) == SYMBOLS[:57]
    assert data.ledger["id"].tolist() == GENES[57:]
    assert set(data.ledger["reason"]) == {"feature type is not Gene Expression"}
    assert_array_equal(gk.read("run", feature_type="Antibody Capture").values, COUNTS[57:])
    with pytest.raises(gk.InputError, match="Antibody Capture"):
        gk.read("run", feature_type="Antibody")


@pytest.mark.parametrize(
    ("first_prefix", "second_prefix"),
    [
        ("run/a/outs/filtered_feature_bc_matrix/", "run/b/outs/filtered_feature_bc_matrix/"),
        ("run/a_", "run/b_"),
    ],
)
def test_samples_are_merged_by_gene_id_and_joined_to_a_sheet(first_prefix, second_prefix):
    second = simulate_counts(1, cell_count=30)
    write_directory(first_prefix)
    write_directory(second_prefix, second[:0:-1], GENES[:0:-1])
    sheet = pd.DataFrame({"condition": ["treated", "control"]}, ["b", "a"])
    data = gk.read("run", samples=sheet, batch="none")
    assert_array_equal(data.values, np.hstack([COUNTS, second])[1:])
    assert data.ledger["id"].tolist() == GENES[:1]
    assert data.samples["sample"].tolist() == ["a"] * 40 + ["b"] * 30
    assert list(data.conditions) == ["control"] * 40 + ["treated"] * 30
    assert data.columns.ids[40] == f"b_{BARCODES[0]}"


def test_one_matrix_is_selected_from_the_outputs_of_a_sample():
    for kind, counts in ("raw", simulate_counts(1)), ("filtered", COUNTS):
        write_directory(f"outs/{kind}_feature_bc_matrix/", counts)
    assert_is_named_matrix(gk.read("outs"))
    write_hdf5("outs/raw_feature_bc_matrix.h5", simulate_counts(1))
    write_hdf5("outs/filtered_feature_bc_matrix.h5")
    h5py.File("outs/molecule_info.h5", "w").close()
    assert_is_named_matrix(gk.read("outs"))


def test_matrices_that_cannot_be_merged_are_rejected():
    write_directory("velocity/")
    shutil.copy("velocity/matrix.mtx.gz", "velocity/unspliced.mtx.gz")
    with pytest.raises(gk.InputError, match="not separate samples"):
        gk.read("velocity")
    write_directory("run/a/", COUNTS[:30], GENES[:30])
    write_directory("run/b/", COUNTS[30:], GENES[30:])
    with pytest.raises(gk.InputError, match="share only 0 gene ids"):
        gk.read("run")


@pytest.mark.slow
@pytest.mark.parametrize("matrix", ["run", "run/matrix.mtx.gz"])
def test_a_run_records_the_name_files_and_reproduces(matrix):
    write_directory("run/")
    run = gk.run({"data": matrix, "cluster": {"km": {"algorithm": "kmeans", "k": 2}}}, "out")
    assert sorted(Path(path).name[0] for path in run.record["inputs"]) == ["b", "f", "m"]
    assert gk.reproduce("out").identical


@pytest.mark.parametrize("groups", [("matrix",), ("GRCh38",), ("hg19", "mm10")])
def test_tenx_hdf5_is_read(groups):
    options = {"genome": "mm10"} if len(groups) > 1 else {}
    assert_is_named_matrix(data := gk.read(write_hdf5("m.h5", groups=groups), **options))
    assert list(data.rows.symbols) == SYMBOLS
    if options:
        with pytest.raises(gk.InputError, match=r"several genomes.*hg19, mm10"):
            gk.read("m.h5")


def test_hdf5_files_of_several_samples_are_merged():
    paths = [write_hdf5(f"GSM{n}_filtered_feature_bc_matrix.h5", COUNTS + n) for n in (1, 2)]
    data = gk.read(paths)
    assert_array_equal(data.values, np.hstack([COUNTS + 1, COUNTS + 2]))
    assert data.samples["sample"].unique().tolist() == ["GSM1", "GSM2"]


@pytest.mark.parametrize(
    ("key", "change", "message"),
    [
        ("indices", lambda values: values.astype(np.int64) + 2**32, "outside the shape"),
        ("indices", lambda values: values[1:], "values and .* indices"),
        ("indptr", lambda values: values[::-1], "does not increase"),
        ("indptr", lambda values: values[1:], "requires 41"),
        ("data", lambda values: values.astype("S4"), "expected type"),
        ("data", None, "incomplete"),
    ],
)
@pytest.mark.parametrize(("name", "group"), [("m.h5", "matrix"), ("m.h5ad", "X")])
def test_inconsistent_hdf5_arrays_are_rejected(name, group, key, change, message):
    write_hdf5("m.h5")
    anndata.AnnData(sparse.csr_matrix(COUNTS.T)).write_h5ad("m.h5ad")
    with h5py.File(name, "r+") as file:
        values = file[group].pop(key)[:]
        if change:
            file[group][key] = change(values)
        else:
            file[group].create_dataset(key, (10**12,), "f4", chunks=(1024,))
    with pytest.raises(gk.InputError, match=message):
        gk.read(name)
    Path(name).write_bytes(Path(name).read_bytes()[:5000])
    with pytest.raises(gk.InputError, match="truncated"):
        gk.read(name)


@pytest.mark.parametrize("dtype", ["u1", "i2", ">i8", "u8"])
def test_chunked_arrays_are_read_in_blocks_and_a_corrupt_chunk_is_rejected(monkeypatch, dtype):
    monkeypatch.setattr("genekin.inputs.stored_matrices._BLOCK_VALUE_COUNT", 200)
    with h5py.File(write_hdf5("m.h5"), "r+") as file:
        for key in "matrix/data", "matrix/indices":
            values = file.pop(key)[:]
            file.create_dataset(key, data=values.astype(dtype), chunks=(97,), compression="gzip")
        chunk = file["matrix/data"].id.get_chunk_info(1)
    assert_is_named_matrix(gk.read("m.h5"))
    with Path("m.h5").open("r+b") as file:
        file.seek(chunk.byte_offset)
        file.write(b"\xff" * chunk.size)
    with pytest.raises(gk.InputError, match="cannot be read"):
        gk.read("m.h5")


@pytest.mark.parametrize("location", ["memory", "view", "backed", "file"])
@pytest.mark.parametrize("container", [sparse.csr_matrix, sparse.csc_matrix])
def test_sparse_anndata_stays_sparse_and_is_not_modified(container, location):
    matrix = container(COUNTS.T.astype(np.float32))
    start, stop = matrix.indptr[:2]
    for array in matrix.data, matrix.indices:
        array[start:stop] = array[start:stop][::-1].copy()
    adata = anndata.AnnData(container((matrix.data, matrix.indices, matrix.indptr), matrix.shape))
    adata.layers["twice"], adata.raw = 2 * adata.X, anndata.AnnData(container(COUNTS.T[:, :9]))
    adata.write_h5ad("m.h5ad")
    indices = adata.X.indices.copy()
    source = {"memory": adata, "view": adata[:, :], "file": "m.h5ad"}.get(location)
    source = anndata.read_h5ad("m.h5ad", backed="r") if source is None else source
    for layer, expected in (None, COUNTS), ("twice", 2 * COUNTS), ("raw", COUNTS[:9]):
        assert_array_equal(gk.read(source, layer=layer).sparse.to_dense(transpose=True), expected)
    assert_array_equal(adata.X.indices, indices)
    assert adata.X.data.flags.writeable and adata.X.indices.flags.writeable


@pytest.mark.slow
@pytest.mark.parametrize("is_dense", [False, True])
def test_h5ad_is_read_without_a_dense_copy_or_its_other_parts(is_dense):
    rng = np.random.default_rng(0)
    matrix = sparse.csr_matrix((rng.random((4000, 3000), np.float32) < 0.05).astype(np.float32))
    adata = anndata.AnnData(matrix.toarray() if is_dense else matrix)
    adata.obsm["large"] = adata.layers["dense"] = matrix.toarray()
    adata.write_h5ad("m.h5ad")
    tracemalloc.start()
    data = gk.read("m.h5ad")
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (data.sparse.to_csr() != matrix).nnz == 0
    assert peak_bytes < 4 * 4000 * 3000 / 2


FEATURE_TYPES = ["Gene Expression"] * 57 + ["Antibody Capture"] * 3


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_columns_of_a_features_file_may_be_in_any_order(order):
    write_directory("sample/")
    rows = np.array([GENES, SYMBOLS, FEATURE_TYPES])[list(order)].T
    write_text("sample/features.tsv.gz", "\n".join(map("\t".join, rows)))
    data = gk.read("sample")
    assert (list(data.genes), list(data.annotations["symbol"])) == (GENES[:57], SYMBOLS[:57])
    assert_array_equal(data.values, COUNTS[:57])


def test_name_files_with_a_header_may_start_with_a_category():
    write_directory("sample/")
    features = pd.DataFrame({"feature_types": FEATURE_TYPES, "gene_id": GENES})
    write_text("sample/features.tsv.gz", features.to_csv(sep="\t", index=False))
    cells = pd.DataFrame({"donor": ["a", "b"] * 20, "barcode": BARCODES})
    write_text("sample/barcodes.tsv.gz", cells.to_csv(sep="\t", index=False))
    data = gk.read("sample")
    assert (list(data.genes), list(data.columns.ids)) == (GENES[:57], BARCODES)
    assert list(data.samples["donor"]) == ["a", "b"] * 20

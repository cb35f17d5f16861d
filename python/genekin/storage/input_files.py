"""Writes a simulated dataset as the files that a user would bring."""

import gzip
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import pandas as pd

from genekin.data.dataset import Dataset
from genekin.errors import InputError, format_list
from genekin.storage import tsv

SAMPLE_SHEET, CLASSES, GENE_SETS = "samples.tsv", "classes.tsv", "gene_sets.gmt"
_GENE_SET_COLUMN = "gene_sets"

_Writers = dict[str, Callable[[Path], object]]


def write_input_files(data: Dataset, output_directory: Path) -> list[Path]:
    """Write `data` and return the paths, starting with the matrix. No file is overwritten."""
    writers = _build_writers(data)
    if existing_names := [name for name in writers if (output_directory / name).exists()]:
        raise InputError(
            f"{output_directory.resolve()} already has {format_list(existing_names)}. "
            "Choose another directory with --out."
        )
    output_directory.mkdir(parents=True, exist_ok=True)
    for name, write_file in writers.items():
        write_file(output_directory / name)
    return [output_directory / name for name in writers]


def _build_writers(data: Dataset) -> _Writers:
    writers: _Writers
    if data.sparse is not None:
        writers = {"counts": partial(_write_10x_directory, data)}
    else:
        has_counts = bool(((data.values % 1 == 0) & (data.values >= 0)).all())
        frame = data.to_frame().astype(int if has_counts else float).rename_axis("gene")
        name = "counts.tsv" if has_counts else "matrix.tsv"
        writers = {name: partial(tsv.write_table, table=frame.reset_index())}
    tables = {
        SAMPLE_SHEET: data.samples,
        "genes.tsv": data.annotations.drop(columns=_GENE_SET_COLUMN, errors="ignore"),
    }
    if (classes := data.classes) is not None:
        tables[CLASSES] = classes.rename_axis("id").to_frame()
    for name, table in tables.items():
        if not table.empty:
            writers[name] = partial(tsv.write_table, table=table.reset_index())
    if _GENE_SET_COLUMN in data.annotations:
        writers[GENE_SETS] = partial(_write_gene_sets, data.annotations[_GENE_SET_COLUMN])
    return writers


def _write_gene_sets(set_lists: "pd.Series[str]", path: Path) -> None:
    set_names = set_lists.str.split(";").explode()
    set_names = set_names[set_names != ""]
    lines = (
        "\t".join([str(name), "", *members.index]) + "\n"
        for name, members in set_names.groupby(set_names)
    )
    path.write_text("".join(lines), "utf-8", newline="")


def _write_10x_directory(data: Dataset, directory: Path) -> None:
    from scipy.io import mmwrite

    assert data.sparse is not None
    matrix = data.sparse.to_csr().T
    is_integer = bool((matrix.data % 1 == 0).all())
    directory.mkdir()
    with _open_gzip(directory / "matrix.mtx.gz") as file:
        mmwrite(file, matrix.astype(int) if is_integer else matrix, symmetry="general")
    _write_lines(directory / "features.tsv.gz", (f"{g}\t{g}\tGene Expression" for g in data.genes))
    _write_lines(directory / "barcodes.tsv.gz", data.columns.ids)


def _write_lines(path: Path, lines: Iterable[str]) -> None:
    with _open_gzip(path) as file:
        file.write("".join(f"{line}\n" for line in lines).encode())


def _open_gzip(path: Path) -> gzip.GzipFile:
    # Without a timestamp, the same seed gives the same checksum.
    return gzip.GzipFile(path, "wb", compresslevel=1, mtime=0)

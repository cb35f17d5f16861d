"""Reads a Matrix Market file, with the files beside it that name its genes and cells."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from genekin.plugin import (
    Dataset,
    InputError,
    InputFile,
    OrientationOptions,
    Reader,
    Source,
    classify_ids,
    detect_cells_in_rows,
    format_count,
)
from genekin_plugins.readers.cell_matrix import CellMatrix, FeatureOptions, build_dataset
from genekin_plugins.readers.matrix_market_text import Header, read_entries, read_header
from genekin_plugins.readers.name_files import NameFile, Role, find_name_files

_BANNER = re.compile(r'(?i)\s*"?%%?MatrixMarket')


class MatrixMarketOptions(FeatureOptions, OrientationOptions):
    features: InputFile | None = None
    """The file of gene ids. By default the one beside the matrix, such as `features.tsv.gz`."""
    barcodes: InputFile | None = None
    """The file of cell names. By default the one beside the matrix, such as `barcodes.tsv.gz`."""


def is_matrix_market(source: Source) -> bool:
    return bool(_BANNER.match(source.head))


def list_name_files(source: Source) -> list[Path]:
    return list(find_name_files(source.path).values())


def _assign_name_files(
    files: Mapping[Role, NameFile], *, has_cells_in_rows: bool
) -> tuple[NameFile | None, NameFile | None]:
    """Return the files of the genes and of the cells, for one orientation."""
    rows, columns = files.get("rows"), files.get("columns")
    genes, cells = (columns, rows) if has_cells_in_rows else (rows, columns)
    return files.get("features", genes), files.get("barcodes", cells)


def _list_orientations(
    source: Source, header: Header, files: Mapping[Role, NameFile], transpose: bool | None
) -> list[bool]:
    """Return the values of `transpose` that the name files, their ids and the header allow."""

    def fits_name_files(has_cells_in_rows: bool) -> bool:
        assigned = _assign_name_files(files, has_cells_in_rows=has_cells_in_rows)
        lengths = header.shape[::-1] if has_cells_in_rows else header.shape
        pairs = zip(assigned, lengths, strict=True)
        return all(file is None or file.has_entry_count(length) for file, length in pairs)

    candidates = [False, True] if transpose is None else [transpose]
    if not (orientations := list(filter(fits_name_files, candidates))):
        lengths = ", and ".join(file.describe_length() for file in files.values())
        remedy = (
            "Remove the option `transpose`."
            if transpose is not None and fits_name_files(not transpose)
            else "Use the files that were written with the matrix: put them beside it, or name "
            "them in the options `features` and `barcodes`."
        )
        raise InputError(
            f"{source.name} has {header.shape[0]:,} rows and {header.shape[1]:,} columns, but "
            f"{lengths}. {remedy}"
        )
    if len(orientations) == 1:
        return orientations
    votes = {
        (axis == "samples") == (role == "rows")
        for role, file in files.items()
        if role in ("rows", "columns") and (axis := classify_ids(file.fields[:, 0].tolist()))
    }
    if len(votes) == 1:
        return list(votes)
    return [False] if header.is_from_cell_ranger else orientations


def _require_orientation(entries: Any, name: str) -> bool:
    if (has_cells_in_rows := detect_cells_in_rows(abs(entries))) is not None:
        return has_cells_in_rows
    raise InputError(
        f"{name} has {entries.shape[0]:,} rows and {entries.shape[1]:,} columns, and either may be "
        "the genes. If the rows are cells, set `transpose: true` (--transpose). If they are genes, "
        "set `transpose: false` (--no-transpose)."
    )


def read_cell_matrix(
    source: Source, transpose: bool | None, paths: Mapping[Role, Path]
) -> CellMatrix:
    """Read a matrix and its name files `paths`. If `transpose` is `None`, detect it."""
    header = read_header(source)
    files = {role: NameFile.read(path) for role, path in paths.items()}
    orientations = _list_orientations(source, header, files, transpose)
    (entries, repeat_count), notes = read_entries(source, header), []
    has_cells_in_rows = orientations[0]
    if len(orientations) > 1 and (has_cells_in_rows := _require_orientation(entries, source.name)):
        notes.append(
            f"the columns of {source.name} are taken as the genes, because their totals differ far "
            "more than those of the rows"
        )
    counts = entries.tocsr() if has_cells_in_rows else entries.T
    if repeat_count:
        repeats = format_count(repeat_count, "coordinate")
        notes.append(f"{source.name} repeats {repeats}, whose values are summed")
    genes, cells = _assign_name_files(files, has_cells_in_rows=has_cells_in_rows)
    if unnamed := [noun for noun, file in (("genes", genes), ("cells", cells)) if file is None]:
        notes.append(
            f"no file beside {source.name} names its {' or '.join(unnamed)}, so they are numbered "
            "from 0. The options `features` and `barcodes` name such files"
        )
    return CellMatrix(
        counts,
        genes.to_frame(counts.shape[1], holds_genes=True) if genes else None,
        cells.to_frame(counts.shape[0], holds_genes=False) if cells else None,
        tuple(notes),
    )


def read_matrix_market(source: Source, options: MatrixMarketOptions) -> Dataset:
    paths = find_name_files(source.path)
    if options.features:
        paths["features"] = options.features
    if options.barcodes:
        paths["barcodes"] = options.barcodes
    return build_dataset(read_cell_matrix(source, options.transpose, paths), options)


PLUGIN = Reader(
    "matrix_market",
    read_matrix_market,
    MatrixMarketOptions,
    recognises=is_matrix_market,
    companion_files=list_name_files,
    default_axis="samples",
    summary="A Matrix Market file of cells, with the files of names that are beside it.",
)

"""Reads the directories and HDF5 files of 10x Genomics, for one sample or several."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from genekin.plugin import (
    Dataset,
    InputError,
    OrientationOptions,
    Reader,
    Source,
    format_list,
    format_unknown_name,
    load_compressed_matrix,
    make_names_unique,
)
from genekin_plugins.readers import matrix_market
from genekin_plugins.readers.cell_matrix import (
    FEATURE_TYPE,
    CellMatrix,
    FeatureOptions,
    build_dataset,
    merge_samples,
)
from genekin_plugins.readers.hdf5 import is_hdf5, open_hdf5, require_memory_for
from genekin_plugins.readers.name_files import find_name_files

_FORMAT_NAME = "a 10x Genomics HDF5 file"
_REMEDY = "Download it again, or give the directory with matrix.mtx."
# The part of a file or directory name that Cell Ranger or STARsolo chose, and not the user.
_STANDARD_SUFFIX = re.compile(
    r"(?i)(^|[._-])((sample_)?(filtered|raw)(_(feature|gene|probe)_bc_matri(x|ces)(_h5|_mex)?)?"
    r"([._-]matrix)?|matrix|^outs|^count)$"
)
_RAW_WORD = re.compile(r"(?i)(^|[._-])raw($|[._-])")
# The arrays of feature ids and annotations, since Cell Ranger 3 and before it.
_FEATURE_KEYS = (
    {
        "id": "features/id",
        "symbol": "features/name",
        FEATURE_TYPE: "features/feature_type",
        "genome": "features/genome",
    },
    {"id": "genes", "symbol": "gene_names"},
)


class TenxOptions(FeatureOptions, OrientationOptions):
    genome: str | None = None
    """The genome to read from an HDF5 file of Cell Ranger 2 that has several."""


def _list_matrix_groups(file: Any) -> list[str]:
    """Return `matrix` for a file of Cell Ranger 3 or later, and the genomes for an older one."""
    return [
        name
        for name, node in file.items()
        if hasattr(node, "keys") and {"barcodes", "indptr"} <= set(node)
    ]


def is_tenx_hdf5(source: Source) -> bool:
    """Return whether `source` is a 10x HDF5 file. One that cannot be opened is judged by name."""
    if not is_hdf5(source):
        return False
    if source.is_gzipped:
        return source.suffix == ".h5"
    try:
        with open_hdf5(source, _FORMAT_NAME, _REMEDY) as file:
            return bool(_list_matrix_groups(file))
    except InputError:
        return source.suffix == ".h5"


def _read_hdf5(source: Source, genome: str | None) -> CellMatrix:
    with open_hdf5(source, _FORMAT_NAME, _REMEDY) as file:
        if not (names := _list_matrix_groups(file)):
            raise InputError(f"{source.name} has no group with a count matrix. {_REMEDY}")
        if genome is not None and genome not in names:
            raise InputError(f"genome: {format_unknown_name('genome', genome, names)}")
        if genome is None and len(names) > 1:
            raise InputError(
                f"{source.name} has several genomes ({format_list(names)}). "
                "Name one in the option `genome`."
            )
        group = file[genome or names[0]]
        keys = _FEATURE_KEYS[0 if "features" in group else 1]
        arrays = {name: group[key] for name, key in keys.items() if name == "id" or key in group}
        barcodes = group["barcodes"]
        require_memory_for([*arrays.values(), barcodes, group["shape"]], source.name)
        gene_count, cell_count = group["shape"][:].tolist()
        expected_lengths = [*((a, gene_count) for a in arrays.values()), (barcodes, cell_count)]
        for array, length in expected_lengths:
            if array.shape != (length,):
                raise InputError(
                    f"{source.name} is corrupt: {array.name} has {array.size:,} entries, for a "
                    f"matrix of {gene_count:,} genes x {cell_count:,} cells. {_REMEDY}"
                )
        features = pd.DataFrame(
            {name: array.asstr("utf-8")[:] for name, array in arrays.items()}, dtype=object
        )
        return CellMatrix(
            load_compressed_matrix(group, (cell_count, gene_count), "csr", source.name),
            features.set_index("id"),
            pd.DataFrame(index=pd.Index(barcodes.asstr("utf-8")[:], dtype=object)),
        )


def _split_path(path: Path) -> list[str]:
    """Return the directories and the file name of `path`, without the file's extensions."""
    return [*path.parent.parts, re.sub(r"(?i)(\.(mtx|h5))?(\.gz)?$", "", path.name, count=1)]


def _get_sample_key(path: Path) -> tuple[str, ...]:
    """Return the parts of `path` that identify a sample, whichever of its matrices it is."""
    parts = _split_path(path)
    # Cell Ranger 2 has a directory for the genome in this one.
    if len(parts) > 2 and "_gene_bc_matrices" in parts[-3] and parts[-1] == "matrix":
        del parts[-2]
    return tuple(filter(None, (_STANDARD_SUFFIX.sub("", part) for part in parts)))


def select_matrices(sources: Sequence[Source]) -> list[Source]:
    """Return one matrix for each sample: filtered rather than raw, and HDF5 rather than text."""
    by_sample: dict[tuple[str, ...], list[Source]] = {}
    for source in sources:
        # Cell Ranger's other HDF5 files, such as molecule_info.h5, have no matrix.
        if source.suffix == ".mtx" or (source.suffix == ".h5" and is_tenx_hdf5(source)):
            by_sample.setdefault(_get_sample_key(source.path), []).append(source)
    selected = []
    for candidates in by_sample.values():
        ranks = [
            (
                sum(bool(_RAW_WORD.search(part)) for part in _split_path(source.path)),
                source.suffix != ".h5",
                source.name.endswith(".gz"),
            )
            for source in candidates
        ]
        best = [s for s, rank in zip(candidates, ranks, strict=True) if rank == min(ranks)]
        if len(best) > 1:
            raise InputError(
                f"one sample has several matrices: {format_list(s.path for s in best)}. Give one."
            )
        selected += best
    return selected


def _name_samples(sources: Sequence[Source]) -> list[str]:
    """Return the parts of each sample's path that not all samples share."""
    keys = [_get_sample_key(source.path) for source in sources]
    prefix_length = len(os.path.commonprefix(keys))  # noqa: RUF071
    suffix_length = len(os.path.commonprefix([key[prefix_length:][::-1] for key in keys]))  # noqa: RUF071
    names = ["_".join(key[prefix_length : len(key) - suffix_length]) or key[-1] for key in keys]
    return make_names_unique(names)


def list_companion_files(source: Source) -> list[Path]:
    return [] if is_hdf5(source) else matrix_market.list_name_files(source)


def _read_sample(source: Source, options: TenxOptions) -> CellMatrix:
    if source.suffix == ".mtx" or matrix_market.is_matrix_market(source):
        paths = find_name_files(source.path)
        return matrix_market.read_cell_matrix(source, options.transpose, paths)
    if options.transpose:
        raise InputError(f"transpose: {source.name} always has genes in rows. Remove the option.")
    return _read_hdf5(source, options.genome)


def _reject_shared_barcodes(sources: Sequence[Source]) -> None:
    """Reject matrices of the same cells, such as spliced.mtx and unspliced.mtx."""
    owners: dict[Path, Source] = {}
    for source in sources:
        path = find_name_files(source.path).get("barcodes") if source.suffix == ".mtx" else None
        if path and (owner := owners.setdefault(path, source)) is not source:
            raise InputError(
                f"{owner.name} and {source.name} both describe the cells of {path.name}, so they "
                "are not separate samples. Give one of them."
            )


def read_samples(sources: Sequence[Source], options: TenxOptions) -> Dataset:
    if len(sources) == 1:
        return build_dataset(_read_sample(sources[0], options), options)
    _reject_shared_barcodes(sources)
    matrices = {}
    for name, source in zip(_name_samples(sources), sources, strict=True):
        try:
            matrices[name] = _read_sample(source, options)
        except InputError as error:
            raise InputError(f"sample {name}: {error}") from None
    return merge_samples(matrices, options)


PLUGIN = Reader(
    "tenx",
    lambda source, options: read_samples([source], options),
    TenxOptions,
    recognises=is_tenx_hdf5,
    select_files=select_matrices,
    read_files=read_samples,
    companion_files=list_companion_files,
    default_axis="samples",
    summary="The directories or HDF5 files of 10x Genomics. Several samples become one dataset.",
)

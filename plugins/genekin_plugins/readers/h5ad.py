"""Reads AnnData files. Observations become samples, and variables become genes."""

from types import SimpleNamespace
from typing import Any

from genekin.plugin import AnnDataPart, Dataset, InputError, Reader, Source, from_anndata
from genekin_plugins.readers.hdf5 import is_hdf5, open_hdf5, require_memory_for
from genekin_plugins.readers.tenx import is_tenx_hdf5


def _open_anndata(file: Any, part: AnnDataPart, name: str) -> Any:
    """Return the attributes of an AnnData, with its matrices left on disk."""
    try:
        import anndata
    except ImportError:
        raise InputError(f"reading {name} needs anndata. Install it: pip install anndata") from None

    def read_node(node: Any) -> Any:
        require_memory_for([node], name)
        return anndata.io.read_elem(node)

    if "obs" not in file or "var" not in file:
        raise InputError(
            f"{name} is an HDF5 file, but neither AnnData nor a count matrix of 10x Genomics. "
            "Save it with AnnData's write_h5ad."
        )
    if hasattr(file["obs"], "dtype"):
        # The layout before anndata 0.7 has no encoding metadata, and is only read as a whole.
        require_memory_for([file], name)
        return anndata.read_h5ad(file.filename)
    obsm = {}
    for key, node in file.get("obsm", {}).items():
        if hasattr(node, "dtype"):
            obsm[key] = node
        elif key == part.obsm or len(node.attrs.get("column-order", ())) == 2:
            obsm[key] = read_node(node)
        else:
            obsm[key] = None
    raw = None
    if "raw/X" in file:
        raw_genes = read_node(file["raw/var"]) if part.layer == "raw" else None
        raw = SimpleNamespace(X=file["raw/X"], var=raw_genes)
    return SimpleNamespace(
        X=file.get("X"),
        obs=read_node(file["obs"]),
        var=read_node(file["var"]),
        layers=dict(file.get("layers", {})),
        obsm=obsm,
        raw=raw,
    )


def read_h5ad(source: Source, options: AnnDataPart) -> Dataset:
    with open_hdf5(source, "AnnData", "Save it again with write_h5ad.") as file:
        return from_anndata(_open_anndata(file, options, source.name), options, source.name)


PLUGIN = Reader(
    "h5ad",
    read_h5ad,
    AnnDataPart,
    recognises=lambda source: is_hdf5(source) and not is_tenx_hdf5(source),
    default_axis="samples",
    summary="AnnData, transposed so that genes are rows. By default its `obs` are clustered.",
)

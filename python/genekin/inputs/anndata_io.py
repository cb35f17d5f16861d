"""Converts from AnnData, without importing the package.

The observations of an AnnData are the samples of a dataset.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from genekin.contract.settings import Settings
from genekin.data.dataset import Dataset
from genekin.data.raw_table import make_names_unique
from genekin.data.scale import Scale
from genekin.errors import InputError, format_unknown_name
from genekin.inputs.stored_matrices import (
    load_as_sparse,
    load_compressed_matrix,
    load_dense_transposed,
)
from genekin.runtime.arrays import Floats


class AnnDataPart(Settings):
    """The options that select the matrix of an AnnData. By default it is `X`."""

    layer: str | None = None
    """A layer to read instead of `X`, or `raw`."""
    obsm: str | None = None
    """An embedding to read instead of `X`, such as `X_pca`. Its dimensions replace the genes."""


def is_anndata(data: object) -> bool:
    return all(hasattr(type(data), part) for part in ("obs", "var", "obsm", "layers"))


def from_anndata(adata: Any, part: AnnDataPart, name: str = "the AnnData") -> Dataset:
    """Convert an AnnData to a dataset with genes in rows.

    Parameters
    ----------
    adata : AnnData
        Its `var` becomes the gene annotations, and its `obs` the sample sheet. It is not modified.
        Its matrices may be on disk, as the datasets or groups of an HDF5 file.
    part : AnnDataPart
        The layer or the embedding to read.
    name : str, optional
        The name of `adata` in error messages.

    Returns
    -------
    Dataset
        The transposed matrix. It is sparse if the input is sparse, or large and mostly zeros.
        It may share memory with a CSR matrix of `adata`.

    Raises
    ------
    InputError
        If `part` is absent, not numeric or of the wrong shape, or if it does not fit in memory.
    """
    if part.layer is not None and part.obsm is not None:
        raise InputError("give `layer` or `obsm`, not both")
    stored, genes = (
        _get_embedding(adata, part.obsm, name) if part.obsm else _get_layer(adata, part, name)
    )
    values = _load_values(stored, (len(adata.obs), len(genes)), name, may_be_sparse=not part.obsm)
    names, sheet = get_unique_names(adata.obs), _convert_categoricals(adata.obs)
    annotations = _convert_categoricals(genes)
    data = Dataset.of(values, genes.index, names, annotations=annotations, sheet=sheet, copy=False)
    columns = data.columns.with_embeddings(_collect_plane_embeddings(adata.obsm, len(names)))
    scale: Scale | None = "embedding" if part.obsm else None
    return replace(data, columns=columns, scale=scale, default_axis="samples")


def _load_values(stored: Any, shape: tuple[int, int], name: str, *, may_be_sparse: bool) -> Any:
    """Return the transpose of `stored`, in memory, and leave `stored` writable."""
    # The sparse matrix of a backed AnnData wraps a group of its file.
    is_frame = isinstance(stored, pd.DataFrame)
    stored = stored.to_numpy() if is_frame else getattr(stored, "group", stored)
    is_group = not hasattr(stored, "dtype")
    stored_shape = tuple(map(int, stored.attrs["shape"] if is_group else stored.shape))
    if stored_shape != shape or not min(shape):
        raise InputError(
            f"{name} has a matrix of shape {stored_shape}, with {shape[0]:,} observations and "
            f"{shape[1]:,} variables. They must match, and there must be at least one of each."
        )
    if is_group:
        layout: Any = str(stored.attrs["encoding-type"]).removesuffix("_matrix")
        if layout not in ("csr", "csc"):
            raise InputError(f"{name} has a matrix of the unknown encoding {layout!r}")
        return load_compressed_matrix(stored, shape, layout, name).T
    if stored.dtype.kind not in "biufO":
        raise InputError(f"{name} has a non-numeric matrix, of type {stored.dtype}")
    if hasattr(stored, "tocsc"):
        return stored.T
    if may_be_sparse and (matrix := load_as_sparse(stored, name)) is not None:
        return matrix.T
    return load_dense_transposed(stored, name)


def _collect_plane_embeddings(obsm: Mapping[str, Any], row_count: int) -> dict[str, Floats]:
    """Return the numeric entries of `obsm` that have two columns, for `AxisMetadata.embeddings`."""
    arrays = {
        str(key): np.asarray(values)
        for key, values in obsm.items()
        if getattr(values, "shape", None) == (row_count, 2) and not key.endswith("_memberships")
    }
    return {
        key: np.where(np.isfinite(array), array, np.nan)
        for key, array in arrays.items()
        if array.dtype.kind in "iuf"
    }


def _get_layer(adata: Any, part: AnnDataPart, name: str) -> tuple[Any, pd.DataFrame]:
    if part.layer is None:
        # A view of a backed AnnData reads X at each access.
        if (stored := adata.X) is None:
            raise InputError(f"{name} has no X. Name another part in the option `layer` or `obsm`.")
        return stored, adata.var
    if part.layer in adata.layers:
        return adata.layers[part.layer], adata.var
    if part.layer == "raw" and adata.raw is not None:
        return adata.raw.X, adata.raw.var
    layers = [*filter(None, adata.layers), *["raw"] * (adata.raw is not None)]
    raise InputError(f"layer: {name} has an {format_unknown_name('layer', part.layer, layers)}")


def _get_embedding(adata: Any, key: str, name: str) -> tuple[Any, pd.DataFrame]:
    if key not in adata.obsm:
        raise InputError(f"obsm: {name} has an {format_unknown_name('embedding', key, adata.obsm)}")
    values = adata.obsm[key]
    if len(values.shape) != 2:
        raise InputError(f"obsm: {key} has the shape {values.shape}, but must have 2 dimensions")
    dimension_names = [f"{key}_{number + 1}" for number in range(values.shape[1])]
    return values, pd.DataFrame(index=getattr(values, "columns", dimension_names))


def get_unique_names(table: pd.DataFrame) -> list[str]:
    names = table.index.astype(str)
    return names.tolist() if names.is_unique else make_names_unique(names.tolist())


def _convert_categoricals(table: pd.DataFrame) -> pd.DataFrame:
    """Convert unordered categoricals to objects. An ordered one may give the order of times."""
    categories = [
        name
        for name, column in table.items()
        if isinstance(column.dtype, pd.CategoricalDtype) and not column.dtype.ordered
    ]
    return table.astype(dict.fromkeys(categories, object)).reset_index(drop=True)

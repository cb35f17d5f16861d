"""Replaces the genes, or the samples, by their principal components."""

from dataclasses import replace

import numpy as np
from pydantic import Field

from genekin.plugin import (
    Axis,
    AxisMetadata,
    Dataset,
    Floats,
    InputError,
    PrincipalComponents,
    Settings,
    SparseValues,
    Transform,
    format_count,
    freeze_array,
)
from genekin_plugins.transforms.pca.decomposition import decompose_matrix

# Above this fraction of nonzero values, BLAS is faster than the sparse kernel.
_MAX_SPARSE_DENSITY = 0.25
_MAX_DENSIFIED_VALUE_COUNT = 20_000_000


class PcaSettings(Settings):
    components: int = Field(50, ge=1)
    """The number of components. There are fewer if the rank of the data is lower."""
    scale: bool = False
    """Whether each gene, or each sample, is divided by its standard deviation first."""
    reduce: Axis = "genes"
    """The axis that the components replace: `genes` to cluster samples or cells, and `samples` to
    cluster genes."""


def reduce_to_components(data: Dataset, settings: PcaSettings) -> Dataset:
    if data.components:
        raise InputError("the data are principal components already. Remove one of the two steps.")
    data = data.without_rows(data.empty_rows, "no values")
    if not data.shape[0]:
        return data
    reduces_genes = settings.reduce == "genes"
    retained_axis: Axis = "samples" if reduces_genes else "genes"
    values = _select_storage(data, retained_axis)
    if values.shape[0] < 2:
        raise InputError(f"`reduce: {settings.reduce}` requires at least 2 {retained_axis}")
    *arrays, total_variance = decompose_matrix(values, settings.components, scale=settings.scale)
    means, scales, loadings, variances = map(freeze_array, arrays)
    features = data.get_input_axis(settings.reduce)
    components = PrincipalComponents(
        settings.reduce,
        features,
        means,
        scales,
        loadings,
        variances,
        total_variance,
        len(data.steps),
    )
    if data.has_missing_values:
        missing_values = format_count(int(np.isnan(data.values).sum()), "missing value")
        data = data.with_notes(
            f"replaced {missing_values} by the mean of the {settings.reduce.removesuffix('s')}. "
            "For a better estimate, put `impute` first"
        )
    scores = components.project(values)
    metadata = AxisMetadata.from_ids(components.variance_table["component"])
    return replace(
        data,
        storage=freeze_array(np.ascontiguousarray(scores.T if reduces_genes else scores)),
        rows=metadata if reduces_genes else data.rows,
        columns=data.columns if reduces_genes else metadata,
        cells={},
        scale="embedding",
        components=components,
        default_axis=retained_axis,
    )


def _select_storage(data: Dataset, retained_axis: Axis) -> Floats | SparseValues:
    """Return the values with `retained_axis` in rows, in the storage that suits their density."""
    value_count = data.shape[0] * data.shape[1]
    if (sparse := data.sparse) is not None:
        is_dense = sparse.gene_moments.detected_counts.sum() > _MAX_SPARSE_DENSITY * value_count
        if not is_dense or value_count > _MAX_DENSIFIED_VALUE_COUNT:
            return sparse if retained_axis == "samples" else sparse.from_matrix(sparse.to_csr().T)
    values = data.densify().values
    oriented = values.T if retained_axis == "samples" else values
    if np.count_nonzero(values) > _MAX_SPARSE_DENSITY * value_count or data.has_missing_values:
        return oriented
    return SparseValues.from_matrix(oriented)


PLUGIN = Transform(
    "pca",
    reduce_to_components,
    PcaSettings,
    sparse=True,
    matrix_copies=3,
    title="principal component analysis",
    summary="Replaces the genes, or the samples, by their leading principal components.",
)

"""Builds a dataset from the count matrices of one or more single-cell samples."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from genekin.plugin import (
    Dataset,
    InputError,
    Settings,
    format_count,
    format_list,
    format_unknown_name,
    make_names_unique,
    stack_sparse_rows,
)

FEATURE_TYPE = "feature_type"
_GENE_EXPRESSION = "Gene Expression"
_MIN_SHARED_FEATURE_FRACTION = 0.5
_UNSHARED_REASON = "not among the features of every sample"


class FeatureOptions(Settings):
    feature_type: str | None = None
    """The type of feature to keep, such as `Antibody Capture`. By default `Gene Expression`."""


@dataclass
class CellMatrix:
    """The counts of one sample."""

    counts: Any
    """A CSR matrix with a row for each cell."""
    features: pd.DataFrame | None
    """The gene annotations, indexed by id. `None` if the genes have no names."""
    cells: pd.DataFrame | None
    """The cell annotations, indexed by barcode. `None` if the cells have no names."""
    notes: tuple[str, ...] = ()


def build_dataset(matrix: CellMatrix, options: FeatureOptions) -> Dataset:
    """Return the dataset of one sample, without the features of other types."""
    genes, annotations = _split_index(matrix.features)
    barcodes, sheet = _split_index(matrix.cells)
    notes = list(matrix.notes)
    if barcodes is not None and not barcodes.is_unique:
        repeated = barcodes[barcodes.duplicated()].unique()
        notes.append(f"barcodes that repeat were numbered: {format_list(repeated)}")
        barcodes = pd.Index(make_names_unique(barcodes.tolist()), dtype=object)
    data = Dataset.of(matrix.counts.T, genes, barcodes, annotations=annotations, sheet=sheet)
    return _exclude_other_feature_types(data.with_notes(*notes), options.feature_type)


def _split_index(table: pd.DataFrame | None) -> tuple["pd.Index[str] | None", pd.DataFrame | None]:
    if table is None:
        return None, None
    return table.index, table.reset_index(drop=True) if len(table.columns) else None


def normalize_feature_type(name: str) -> str:
    """Return `name` in lower case, without spaces and underscores."""
    return "".join(name.replace("_", " ").casefold().split())


def _exclude_other_feature_types(data: Dataset, requested_type: str | None) -> Dataset:
    annotations, retained_type = data.annotations, requested_type or _GENE_EXPRESSION
    types = annotations[FEATURE_TYPE].tolist() if FEATURE_TYPE in annotations else []
    # A feature with no type is taken for a gene.
    types = [name if isinstance(name, str) and name else _GENE_EXPRESSION for name in types]
    keys = {name: normalize_feature_type(name) for name in dict.fromkeys(types)}
    retained_key = normalize_feature_type(retained_type)
    if retained_key not in keys.values():
        if requested_type:
            unknown = format_unknown_name("feature type", requested_type, keys)
            raise InputError(f"feature_type: {unknown}")
        return data
    is_other = np.array([keys[name] != retained_key for name in types])
    if not is_other.any():
        return data
    other_types = np.array(types, object)[is_other]
    counts = (f"{name} ({(other_types == name).sum():,})" for name in dict.fromkeys(other_types))
    return data.without_rows(is_other, f"feature type is not {retained_type}").with_notes(
        f"excluded the features that are not {retained_type}: {format_list(counts)}. "
        "The option `feature_type` selects another type"
    )


def merge_samples(matrices: Mapping[str, CellMatrix], options: FeatureOptions) -> Dataset:
    """Return one dataset with the cells of all samples. The samples' `counts` are released."""
    keys = {sample: _build_feature_keys(sample, matrix) for sample, matrix in matrices.items()}
    first_keys, *other_keys = keys.values()
    all_keys = first_keys.append(other_keys)
    is_first = ~all_keys.duplicated()
    union = all_keys[is_first]
    is_shared = np.bincount(union.get_indexer(all_keys)) == len(keys)
    smallest = min(keys, key=lambda sample: len(keys[sample]))
    if is_shared.sum() < _MIN_SHARED_FEATURE_FRACTION * len(keys[smallest]):
        examples = (f"{sample} has {key[0][0]}" for sample, key in keys.items())
        raise InputError(
            f"the samples share only {format_count(int(is_shared.sum()), 'gene id')} "
            f"({format_list(examples, 3)}). Give samples that were counted with the same reference."
        )
    cells = pd.concat([_label_cells(sample, matrix) for sample, matrix in matrices.items()])
    features = pd.concat([matrix.features for matrix in matrices.values()])[is_first]
    notes = [f"merged {format_count(len(matrices), 'sample')}: {format_list(matrices, 12)}"]
    blocks = []
    for sample, matrix in matrices.items():
        blocks.append(_move_columns(matrix.counts, union.get_indexer(keys[sample]), len(union)))
        matrix.counts = None
        notes += matrix.notes
    data = build_dataset(
        CellMatrix(stack_sparse_rows(blocks), features, cells, tuple(notes)), options
    )
    if (is_unshared := ~is_shared[data.rows.retained_indices]).any():
        data = data.with_notes(
            f"excluded {format_count(int(is_unshared.sum()), 'gene')} ({_UNSHARED_REASON}): "
            f"{format_list(data.genes[is_unshared])}"
        )
    return data.without_rows(is_unshared, _UNSHARED_REASON)


def _build_feature_keys(sample: str, matrix: CellMatrix) -> pd.MultiIndex:
    """Return each feature's id and its occurrence number, so that repeated ids pair in order."""
    if matrix.features is None:
        raise InputError(
            f"the sample {sample} has no file of gene names, so its genes cannot be matched with "
            "those of the other samples. Put its features.tsv beside its matrix."
        )
    ids = matrix.features.index
    occurrences = ids.to_series().groupby(level=0).cumcount().to_numpy()
    return pd.MultiIndex.from_arrays([ids, occurrences])


def _label_cells(sample: str, matrix: CellMatrix) -> pd.DataFrame:
    """Prefix the barcodes, which repeat between samples, and add the column `sample`."""
    cells = matrix.cells
    if cells is None:
        cells = pd.DataFrame(index=range(matrix.counts.shape[0]))
    cells = cells.rename(columns={"sample": "original_sample"}).assign(sample=sample)
    return cells.set_axis(pd.Index([f"{sample}_{name}" for name in cells.index], dtype=object))


def _move_columns(counts: Any, new_indices: Any, column_count: int) -> Any:
    """Return the CSR matrix `counts` with column j at `new_indices[j]`."""
    if np.array_equal(new_indices, np.arange(column_count)):
        return counts
    indices = new_indices.astype(counts.indices.dtype)[counts.indices]
    moved = type(counts)((counts.data, indices, counts.indptr), (counts.shape[0], column_count))
    moved.sort_indices()
    return moved

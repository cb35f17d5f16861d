"""Reads and scales the second data set of `preservation`, and matches its genes by id."""

import base64
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import (
    SerializerFunctionWrapHandler,
    ValidatorFunctionWrapHandler,
    WrapSerializer,
    WrapValidator,
)

from genekin import kernel
from genekin.plugin import (
    AxisMetadata,
    Dataset,
    Floats,
    InputError,
    InputFile,
    IntArray,
    Scale,
    Settings,
    Source,
    as_dataset,
    compute_normalized_logs,
    describe_mismatch,
    format_count,
    match_ids,
    read_matrix,
)

MIN_SAMPLE_COUNT = 4


class _EmbeddedDataset(Settings):
    """The form in which a config records a Python object."""

    shape: tuple[int, int]
    genes: list[str] | None
    samples: list[str] | None
    scale: Scale | None
    normalized: bool
    values: str
    """Little-endian float64 in row-major order, encoded in Base64."""


def _validate_source(value: object, handler: ValidatorFunctionWrapHandler) -> Any:
    if isinstance(value, str | os.PathLike):
        return handler(value)
    if not isinstance(value, dict):
        return as_dataset(value)
    if "values" not in value:
        raise InputError("expected the path of a matrix file, not a mapping")
    embedded = _EmbeddedDataset.model_validate(value)
    values = np.frombuffer(base64.b64decode(embedded.values), "<f8").reshape(embedded.shape)
    data = Dataset.of(values, embedded.genes, embedded.samples)
    return replace(data, scale=embedded.scale, normalized=embedded.normalized)


def _serialize_source(value: object, handler: SerializerFunctionWrapHandler) -> Any:
    if not isinstance(value, Dataset):
        return handler(value)
    genes, samples = (
        None if axis.names is None and len(axis.ids) == axis.size else axis.ids.tolist()
        for axis in (value.rows, value.columns)
    )
    return _EmbeddedDataset(
        shape=value.shape,
        genes=genes,
        samples=samples,
        scale=value.scale,
        normalized=value.normalized,
        values=base64.b64encode(value.values.astype("<f8").tobytes()).decode(),
    ).model_dump(mode="json")


MatrixSource = Annotated[
    InputFile, WrapValidator(_validate_source), WrapSerializer(_serialize_source, when_used="json")
]
"""A matrix file or, from Python, an object, which is converted to a `Dataset`."""


@dataclass(frozen=True, eq=False)
class MatchedDataset:
    """The genes that the second data set shares with the first."""

    profiles: Floats
    """A row for each shared gene, by id: centered, of length 1, and 0 where a value is missing."""
    indices: IntArray
    """For each clustered row, its row in `profiles`; -1 if it has none."""
    notes: list[str]


def _is_matched_by_index(first: AxisMetadata, second: AxisMetadata) -> bool:
    """Return whether neither has ids, or only one has and they are not the other's indices."""
    unlabelled_count = (first.names is None) + (second.names is None)
    return unlabelled_count == 2 or (unlabelled_count == 1 and not match_ids(first.ids, second.ids))


def load_dataset(source: Path | Dataset, genes: AxisMetadata) -> Dataset:
    """Return the second data set, or raise unless it shares gene ids with `genes`."""
    data = source if isinstance(source, Dataset) else read_matrix(Source(source))
    if _is_matched_by_index(genes, data.rows):
        if genes.size != data.rows.size:
            raise InputError(
                f"data: genes without ids are matched by index, but there are {genes.size:,} "
                f"in the first data set and {data.rows.size:,} in the second"
            )
    elif not match_ids(genes.ids, data.genes):
        if not match_ids(genes.ids, data.columns.ids):
            raise InputError(
                "data: the second data set shares no gene id with the first. "
                + describe_mismatch(list(genes.ids), list(data.genes), "the second data set")
            )
        data = Dataset.of(data.values.T, data.columns.ids, data.genes)
    if data.shape[1] < MIN_SAMPLE_COUNT:
        raise InputError(
            f"data: the second data set has {format_count(data.shape[1], 'sample')}, and "
            f"correlations require at least {MIN_SAMPLE_COUNT}"
        )
    return data


def match_genes(data: Dataset, genes: AxisMetadata, scale: Scale | None) -> MatchedDataset:
    """Scale `data` as `auto` does, and select the clustered genes and the other expressed ones."""
    logs = compute_normalized_logs(data, scale)
    is_usable = ~kernel.find_degenerate_rows(data.values, centre=True)
    is_usable &= (~np.isnan(logs.values)).sum(axis=1) >= MIN_SAMPLE_COUNT
    candidates = genes.include_expressed()
    if _is_matched_by_index(genes, data.rows):
        first_ids, second_ids = (m.retained_indices.astype(str) for m in (candidates, data.rows))
    else:
        first_ids, second_ids = candidates.ids, data.genes
    matches = match_ids(first_ids, second_ids[is_usable])
    shared_ids = pd.Index(sorted(set(matches.values())), dtype=object)
    codes = np.where(is_usable, shared_ids.get_indexer(pd.Index(second_ids, dtype=object)), -1)
    # The rows of a repeated id are averaged.
    means = kernel.compute_cluster_means(logs.values, codes, max(len(shared_ids), 1))
    clustered_ids = [matches.get(name) for name in first_ids[: len(genes.ids)]]
    indices = shared_ids.get_indexer(pd.Index(clustered_ids, dtype=object))
    notes = []
    if unmatched_count := int((indices < 0).sum()):
        notes.append(
            f"{unmatched_count:,} of {format_count(len(indices), 'gene')} "
            f"{'is' if unmatched_count == 1 else 'are'} absent or constant "
            "in the second data set"
        )
    return MatchedDataset(standardize_profiles(means), indices, notes)


def standardize_profiles(values: Floats) -> Floats:
    """Return rows whose inner products are correlations, with missing values at the row's mean."""
    return np.nan_to_num(kernel.normalize_rows(values, centre=True))

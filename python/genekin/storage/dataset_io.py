"""Stores the processed data: values, axis metadata, exclusions, and what a refit replays."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from genekin.data.axis_metadata import AxisMetadata
from genekin.data.components import PrincipalComponents
from genekin.data.csr import CsrSource
from genekin.data.dataset import Dataset, Step
from genekin.data.symbol_column import add_symbol_column
from genekin.runtime.arrays import freeze_array
from genekin.storage import tsv
from genekin.storage.array_archive import ArchiveReader, ArchiveWriter
from genekin.storage.format_1 import complete_step
from genekin.storage.json_io import FileLocator, parse_array, read_json, serialize_array, write_json
from genekin.storage.sparse_io import InputReference, parse_sparse_values, serialize_sparse_values

FILES = ("processed.tsv", "samples.tsv", "data.json")
ARCHIVE_FILE = "data.npz"
FIRST_BINARY_FORMAT = 3
"""The first result format that stores a large or sparse matrix other than as text."""

# Larger matrices are stored in binary. An embedding is rarely read as text, so its limit is lower.
_MAX_TEXT_VALUE_COUNT, _MAX_TEXT_EMBEDDING_VALUE_COUNT = 20_000_000, 500_000
_COMPONENT_ARRAYS = ("means", "scales", "loadings", "variances")


def write_dataset(data: Dataset, directory: Path) -> None:
    archive = ArchiveWriter()
    max_text_count = (
        _MAX_TEXT_EMBEDDING_VALUE_COUNT if data.scale == "embedding" else _MAX_TEXT_VALUE_COUNT
    )
    is_text = data.sparse is None and data.values.size <= max_text_count
    stored = _serialize_state(data, "processed", "tsv" if is_text else "npy", archive, directory)
    if data.unmixed:
        stored["unmixed"] = _serialize_state(data.unmixed, "unmixed", "npy", archive, directory)
    if data.unreduced:
        is_unmixed = data.unmixed and data.unreduced.storage is data.unmixed.storage
        stem = "unmixed" if is_unmixed else "expression"
        stored["unreduced"] = _serialize_state(data.unreduced, stem, "npy", archive, directory)
    if components := data.components:
        stored["components"] = _serialize_components(components, archive)
        tsv.write_table(directory / "components.tsv", components.variance_table)
        tsv.write_table(
            directory / "loadings.tsv", add_symbol_column(components.loading_table, data)
        )
    samples = data.get_input_axis("samples").to_frame("sample")
    tsv.write_table(directory / "samples.tsv", samples.reset_index(allow_duplicates=True))
    archive.write_archive(directory / ARCHIVE_FILE)
    write_json(directory / "data.json", stored)


def write_format_2_matrices(data: Dataset, directory: Path) -> None:
    """Add the dense files that formats 1 and 2 have for a matrix of any size, to compare them."""
    _write_arrays(data, "processed", "tsv", directory)
    if data.unmixed:
        _write_arrays(data.unmixed, "unmixed", "npy", directory)


def _write_arrays(data: Dataset, stem: str, extension: str, directory: Path) -> None:
    """Write the dense values and the `cells` of `data`, except to files that exist."""
    arrays = {"": data.values, **{f"_{name}": array for name, array in data.cells.items()}}
    for suffix, values in arrays.items():
        if (path := directory / f"{stem}{suffix}.{extension}").exists():
            continue
        if extension == "tsv":
            tsv.write_matrix(path, "id", data.genes, data.columns.ids, values)
        else:
            np.save(path, values, allow_pickle=False)


def _serialize_state(
    data: Dataset, stem: str, extension: str, archive: ArchiveWriter, directory: Path
) -> dict[str, Any]:
    """Write the values of `data`, and return the rest without the datasets that it refers to."""
    if data.sparse is None:
        _write_arrays(data, stem, extension, directory)
        values: dict[str, Any] = {"stem": stem, "extension": extension}
    else:
        cells = {name: archive.add_array(array) for name, array in data.cells.items()}
        values = {"sparse": serialize_sparse_values(data.sparse, archive), "cells": cells}
    return {
        "values": values,
        "source": data.source,
        "notes": data.notes,
        "scale": data.scale,
        "normalized": data.normalized,
        "default_axis": data.default_axis,
        "steps": [
            {
                "name": step.name,
                "settings": step.settings,
                "mixes": step.mixes,
                "kept": step.retained_indices
                and list(map(archive.add_list, step.retained_indices)),
                "effect": step.effect,
                "imputes": step.imputes,
            }
            for step in data.steps
        ],
        "cells": {name: array.dtype.name for name, array in data.cells.items()},
        "genes": serialize_axis_metadata(data.rows, archive),
        "samples": serialize_axis_metadata(data.columns, archive),
    }


def _serialize_components(
    components: PrincipalComponents, archive: ArchiveWriter
) -> dict[str, Any]:
    return {
        "reduced_axis": components.reduced_axis,
        "features": serialize_axis_metadata(components.features, archive),
        **{name: archive.add_array(getattr(components, name)) for name in _COMPONENT_ARRAYS},
        "total_variance": components.total_variance,
        "step_index": components.step_index,
    }


def serialize_axis_metadata(
    metadata: AxisMetadata, archive: ArchiveWriter | None = None
) -> dict[str, Any]:
    """Return `metadata` for `write_json`. Without `archive`, all of its arrays are inline."""
    add_column = archive.add_column if archive else serialize_array
    table, names, indices = metadata.table, metadata.names, metadata.retained_indices
    return {
        "size": metadata.size,
        "kept": archive.add_list(indices) if archive else indices,
        "names": archive.add_list(names) if archive else names,
        "fields": {name: add_column(values) for name, values in metadata.fields.items()},
        "table": None
        if table is None
        else {str(name): add_column(column) for name, column in table.items()},
    }


def read_dataset(open_file: FileLocator, reference: InputReference) -> Dataset:
    stored = read_json(open_file("data.json"))
    reader = _StateReader(open_file, ArchiveReader(lambda: open_file(ARCHIVE_FILE)), reference)
    components = stored.get("components") and _parse_components(
        stored["components"], reader.archive
    )
    unmixed = unreduced = None
    if state := stored.get("unreduced"):
        unreduced = reader.parse_state(state, "expression", "npy")
    if state := stored.get("unmixed"):
        # After `pca`, a replay starts from the components.
        unmixed = reader.parse_state(state, "unmixed", "npy", components=components)
    return reader.parse_state(
        stored, "processed", "tsv", unmixed=unmixed, unreduced=unreduced, components=components
    )


@dataclass(frozen=True)
class _StateReader:
    open_file: FileLocator
    archive: ArchiveReader
    reference: InputReference
    sources: dict[str, CsrSource] = field(default_factory=dict)

    def parse_state(
        self, stored: dict[str, Any], stem: str, extension: str, **links: Any
    ) -> Dataset:
        """Invert `_serialize_state`. Formats 1 and 2 do not store `stem` and `extension`."""
        values, archive = stored.get("values", {"stem": stem, "extension": extension}), self.archive
        storage: Any
        if "sparse" in values:
            storage = parse_sparse_values(values["sparse"], archive, self.reference, self.sources)
            cells = {name: archive.read_array(entry) for name, entry in values["cells"].items()}
        else:
            storage = self._read_array(values, "", "float64")
            cells = {
                name: self._read_array(values, f"_{name}", dtype)
                for name, dtype in stored["cells"].items()
            }
        return Dataset(
            storage,
            parse_axis_metadata(stored["genes"], archive),
            parse_axis_metadata(stored["samples"], archive),
            cells,
            stored["source"],
            tuple(map(self._parse_step, map(complete_step, stored["steps"]))),
            tuple(stored["notes"]),
            # Result directories of format 1 lack these keys.
            scale=stored.get("scale"),
            normalized=bool(stored.get("normalized")),
            default_axis=stored.get("default_axis", "genes"),
            **links,
        )

    def _read_array(self, location: dict[str, str], suffix: str, dtype: str) -> NDArray[Any]:
        path = self.open_file(f"{location['stem']}{suffix}.{location['extension']}")
        array = (
            tsv.read_matrix(path) if path.suffix == ".tsv" else np.load(path, allow_pickle=False)
        )
        return freeze_array(np.asarray(array, dtype))

    def _parse_step(self, stored: dict[str, Any]) -> Step:
        indices = [self.archive.read_list(entry, int) for entry in stored["kept"] or ()]
        return Step(
            stored["name"],
            stored["settings"],
            tuple(stored["mixes"]),
            (indices[0], indices[1]) if indices else None,
            stored["effect"],
            stored["imputes"],
        )


def _parse_components(stored: dict[str, Any], archive: ArchiveReader) -> PrincipalComponents:
    features = parse_axis_metadata(stored["features"], archive)
    return PrincipalComponents(
        stored["reduced_axis"],
        replace(features, holds_genes=stored["reduced_axis"] == "genes"),
        **{name: archive.read_array(stored[name]) for name in _COMPONENT_ARRAYS},
        total_variance=stored["total_variance"],
        step_index=stored["step_index"],
    )


def parse_axis_metadata(
    stored: dict[str, Any], archive: ArchiveReader | None = None
) -> AxisMetadata:
    """Invert `serialize_axis_metadata`."""
    read_array = archive.read_array if archive else parse_array

    def read_list(entry: Any, dtype: type) -> NDArray[Any]:
        return archive.read_list(entry, dtype) if archive else freeze_array(np.array(entry, dtype))

    size, names, table = stored["size"], stored["names"], stored["table"]
    if table is not None:
        table = pd.DataFrame(
            {name: read_array(column) for name, column in table.items()}, index=range(size)
        )
    fields = {name: read_array(values) for name, values in stored["fields"].items()}
    names = names and read_list(names, object)
    return AxisMetadata(size, read_list(stored["kept"], int), names, table, fields)

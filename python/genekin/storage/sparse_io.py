"""Stores sparse values as their lazy state. A large matrix is read again from the input files."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from genekin.data.csr import Csr, CsrSource
from genekin.data.sparse import SparseValues
from genekin.errors import InputError
from genekin.inputs.loader import DataSpec
from genekin.runtime.checksums import compute_file_checksum
from genekin.storage.array_archive import ArchiveReader, ArchiveWriter

MAX_STORED_ENTRY_COUNT = 5_000_000
"""A matrix with more stored values is not copied into a result directory."""

_STATE_FIELDS = ("sample_indices", "gene_indices", "size_factors")


@dataclass(frozen=True)
class InputReference:
    """The record of a run, and the absolute directory at which its relative paths start."""

    record: Mapping[str, Any]
    directory: Path

    def load_csr(self, fingerprint: str) -> Csr:
        """Read the input matrix again, and check that it is the one with `fingerprint`."""
        problem = f"the sparse matrix is too large to be stored in {self.directory}"
        if not (section := self.record["config"].get("data")):
            raise InputError(f"{problem}, and came from no file. Use the original object.")
        try:
            spec, files = DataSpec.parse(section, self.directory), list[Path]()
        except InputError as error:
            raise InputError(f"{problem}, and its input cannot be read: {error}") from None
        spec.dump(self.directory, files)
        for path in files:
            if compute_file_checksum(path) not in self.record["inputs"].values():
                raise InputError(f"{problem}, and {path} was changed after the run. Restore it.")
        values = spec.load(self.record["seed"]).sparse
        if values is None or _compute_fingerprint(values.source) != fingerprint:
            raise InputError(f"{problem}, and differs from the input. Run its config.yaml again.")
        return values.csr


def _compute_fingerprint(source: CsrSource) -> str:
    """Hash the row lengths and the range of values, which is quick and distinguishes matrices."""
    csr = source.load_csr()
    summary = repr((source.shape, csr.minimum, csr.maximum)).encode()
    return hashlib.sha256(summary + csr.indptr.astype("<i8").tobytes()).hexdigest()[:32]


def serialize_sparse_values(values: SparseValues, archive: ArchiveWriter) -> dict[str, Any]:
    source = values.source
    stored_source: dict[str, Any] = {
        "shape": source.shape,
        "fingerprint": _compute_fingerprint(source),
    }
    indptr, indices, data = values.csr[:3]
    if (entry_count := indptr[-1]) <= MAX_STORED_ENTRY_COUNT:
        data = data[:entry_count]
        is_integral = np.abs(data).max(initial=0) < 2**31 and not (data % 1).any()
        stored_source |= {
            "indptr": archive.add_array(indptr),
            "indices": archive.add_array(indices[:entry_count]),
            "data": archive.add_array(data.astype(np.int32) if is_integral else data),
        }
    state = {name: archive.add_array(getattr(values, name)) for name in _STATE_FIELDS}
    return {"source": stored_source, **state, "is_logged": values.is_logged}


def parse_sparse_values(
    stored: Mapping[str, Any],
    archive: ArchiveReader,
    reference: InputReference,
    sources: dict[str, CsrSource],
) -> SparseValues:
    """Invert `serialize_sparse_values`. `sources` collects the matrices that views share."""
    if (key := repr(stored["source"])) not in sources:
        sources[key] = _parse_source(stored["source"], archive, reference)
    samples, genes, factors = (archive.read_array(stored[name]) for name in _STATE_FIELDS)
    return SparseValues(sources[key], samples, genes, factors, stored["is_logged"])


def _parse_source(
    stored: Mapping[str, Any], archive: ArchiveReader, reference: InputReference
) -> CsrSource:
    from scipy.sparse import csr_array

    sample_count, gene_count = stored["shape"]
    if "data" not in stored:
        return CsrSource(
            partial(reference.load_csr, stored["fingerprint"]), (sample_count, gene_count)
        )
    arrays = tuple(archive.read_array(stored[name]) for name in ("data", "indices", "indptr"))
    return SparseValues.from_matrix(csr_array(arrays, shape=(sample_count, gene_count))).source

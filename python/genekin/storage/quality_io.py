"""Writes and reads the sample quality of a result directory."""

from pathlib import Path

import numpy as np

from genekin.data.sample_quality import SampleQuality
from genekin.storage import dataset_io, tsv
from genekin.storage.json_io import FileLocator, read_json, write_json

TABLE_FILE, DETAILS_FILE = "sample_qc.tsv", "sample_qc.json"
_TABLE_TYPES = {"id": "str", "depth": "float64", "correlation": "float64", "flag": "str"}
_ARRAY_TYPES = {
    "quartiles": float,
    "components": float,
    "variance_fractions": float,
    "correlated_samples": int,
    "correlations": float,
}


def write_quality(quality: SampleQuality, directory: Path) -> None:
    """Write the table, and the details from which the figures are drawn."""
    tsv.write_table(directory / TABLE_FILE, quality.table)
    details = {name: getattr(quality, name) for name in ("evidence", "is_counts", *_ARRAY_TYPES)}
    # JSON has no NaN.
    details["quartiles"] = np.where(np.isnan(quality.quartiles), None, details["quartiles"])
    samples = dataset_io.serialize_axis_metadata(quality.samples)
    write_json(directory / DETAILS_FILE, {**details, "samples": samples})


def read_quality(open_file: FileLocator) -> SampleQuality:
    """Read what `write_quality` wrote."""
    details = read_json(open_file(DETAILS_FILE))
    return SampleQuality(
        dataset_io.parse_axis_metadata(details["samples"]),
        tsv.read_table(open_file(TABLE_FILE), _TABLE_TYPES, is_escaped=True),
        details["evidence"],
        details["is_counts"],
        **{name: np.array(details[name], dtype) for name, dtype in _ARRAY_TYPES.items()},
    )

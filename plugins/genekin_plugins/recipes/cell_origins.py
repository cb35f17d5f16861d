"""Finds the columns that record the cells' samples of origin, and act as batches."""

import re

import numpy as np
import pandas as pd

from genekin import kernel
from genekin.plugin import Dataset, IntArray, select_evenly_spaced
from genekin_plugins.transforms.align_batches import (
    MAX_DIMENSIONS,
    create_aligner,
    encode_batches,
    group_batches,
)
from genekin_plugins.transforms.align_batches.aligner import CellSample
from genekin_plugins.transforms.align_batches.shift import MIN_CELL_COUNT

# A column of cell types or clusters also separates the cells, so the heading must confirm the role.
_ORIGIN_HEADING = re.compile(
    r"(.*[\W_])?(sample|orig.ident|library|channel|pool|chemistry|protocol|platform|assay"
    r"|tech|technology|dataset|study)([\W_]?(id|name|version))?"
)
_MAX_TESTED_CELLS, _NEIGHBOR_COUNT = 3000, 10
# 0 if the samples are mixed at random, and 1 if all neighbors of each cell are from its sample.
_MIN_SEGREGATION = 0.2
_MAX_COMPARED_BATCHES = 5


def find_origin_columns(data: Dataset) -> tuple[list[str], bool]:
    """Return the headings of origin that separate the cells, and whether they split cell types.

    They split types if two samples share at least two. Otherwise each sample may be a type of its
    own, such as a sorted population. `data` has the cells' components.
    """
    is_open = data.role_settings.get("batch") is None and data.shape[0] <= MAX_DIMENSIONS
    if not (is_open and (candidates := _list_candidates(data))) or data.has_missing_values:
        return [], False
    points = data.values.T
    cells = select_evenly_spaced(np.argsort(points[:, 0]), _MAX_TESTED_CELLS)
    neighbors = kernel.find_neighbors(points[cells], _NEIGHBOR_COUNT).indices
    headings: list[str] = []
    for heading, codes in candidates.items():
        previous_count, count = (
            len(encode_batches(data, names)[1]) for names in (headings, [*headings, heading])
        )
        if (
            count > previous_count
            and _measure_segregation(codes[cells], neighbors) >= _MIN_SEGREGATION
        ):
            headings.append(heading)
    return headings, bool(headings) and _splits_cell_types(data, headings)


def _list_candidates(data: Dataset) -> dict[str, IntArray]:
    """Return the codes of each complete column of origin, from the finest to the coarsest."""
    ignored = ",".join(np.atleast_1d(data.role_settings.get("ignore", []))).casefold()
    subject = data.role_settings.get("subject") or "subject"
    classes, candidates = data.columns.get("class"), {}
    for heading, column in data.columns.to_frame("").items():
        name = str(heading).casefold()
        is_origin = name == subject.casefold() or _ORIGIN_HEADING.fullmatch(name)
        if not is_origin or name in re.split(r"\s*,\s*", ignored):
            continue
        codes = pd.factorize(column)[0]
        # Known classes are for scoring the result, and must not shape it.
        is_class = classes is not None and np.array_equal(codes, pd.factorize(classes)[0])
        if codes.min() == 0 and 0 < codes.max() < len(codes) // MIN_CELL_COUNT - 1 and not is_class:
            candidates[str(heading)] = codes
    return dict(sorted(candidates.items(), key=lambda item: -item[1].max()))


def _measure_segregation(codes: IntArray, neighbors: IntArray) -> float:
    """Return Cohen's kappa between the cells' codes and those of their neighbors."""
    expected = np.sum((np.bincount(codes) / len(codes)) ** 2)
    return float((np.mean(codes[neighbors] == codes[:, None]) - expected) / max(1 - expected, 1e-9))


def _splits_cell_types(data: Dataset, headings: list[str]) -> bool:
    aligner = create_aligner(data, assume_shared_type=False)
    samples: list[CellSample] = []
    for cells in group_batches(*encode_batches(data, headings)).values():
        if len(cells) < MIN_CELL_COUNT or len(samples) == _MAX_COMPARED_BATCHES:
            break
        sample = aligner.sample_cells(cells)
        if len(sample.parts) > 1:
            if any(aligner.count_shared_types(sample, other) > 1 for other in samples):
                return True
            samples.append(sample)
    return False

"""Aligns batches of cells by their mutual nearest neighbors."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from genekin.plugin import (
    Dataset,
    InputError,
    IntArray,
    Settings,
    Transform,
    format_list,
    stop_if_asked,
)
from genekin_plugins.transforms.align_batches.aligner import Aligner, AlignmentStatus
from genekin_plugins.transforms.align_batches.profiles import ProfileSource
from genekin_plugins.transforms.align_batches.shift import MIN_CELL_COUNT

MAX_DIMENSIONS = 200


class AlignmentSettings(Settings):
    by: tuple[str, ...] = ()
    """Further columns of the sample sheet whose combinations with `batch` are aligned, such as
    `[donor]`."""
    assume_shared_type: bool = False
    """Whether to align a batch even if marker genes show no cell type that it shares."""


def encode_batches(data: Dataset, headings: Sequence[str]) -> tuple[IntArray, list[str]]:
    """Return each cell's index among the combinations of `batch` and `headings`, and the names."""
    batches, sheet = data.columns.get("batch"), data.columns.to_frame("")
    columns = [] if batches is None else [pd.Series(batches)]
    for heading in headings:
        if heading not in sheet or sheet[heading].isna().any():
            raise InputError(f"by: the sample sheet has no complete column {heading!r}.")
        columns.append(sheet[heading].reset_index(drop=True))
    if not columns:
        return np.zeros(data.shape[1], int), [""]
    codes, names = pd.MultiIndex.from_arrays([c.astype(str) for c in columns]).factorize(sort=True)
    return codes, [" / ".join(name) for name in names]


def group_batches(codes: IntArray, names: Sequence[str]) -> dict[str, IntArray]:
    """Return the cells of each batch, from the largest batch to the smallest."""
    sizes = np.bincount(codes)
    members = np.split(np.argsort(codes, kind="stable"), sizes.cumsum()[:-1])
    return {names[code]: members[code] for code in np.argsort(-sizes, kind="stable")}


def create_aligner(data: Dataset, *, assume_shared_type: bool) -> Aligner:
    """Return an aligner with a copy of the cells' components."""
    # The algorithms import the transforms, so this import cannot be at the top.
    from genekin_plugins.algorithms.communities.partitions import get_log_depths

    if data.shape[0] > MAX_DIMENSIONS or np.isnan(data.values).any():
        raise InputError(
            f"this step needs at most {MAX_DIMENSIONS} rows and no missing value, but the data "
            f"have {data.shape[0]:,} rows. Put the step `pca` before it."
        )
    points, source = data.values.T.copy(), ProfileSource.from_dataset(data)
    return Aligner(points, get_log_depths(data.columns), source, assume_shared_type)


def align_batches(data: Dataset, settings: AlignmentSettings) -> Dataset:
    if data.columns.get("batch") is None and not settings.by:
        raise InputError(
            "no batch is known. Name its column of the sample sheet as `batch` under `data`."
        )
    aligner = create_aligner(data, assume_shared_type=settings.assume_shared_type)
    batches = group_batches(*encode_batches(data, settings.by))
    large_batches = {name: cells for name, cells in batches.items() if len(cells) >= MIN_CELL_COUNT}
    disjoint_batches = _align_in_order(aligner, large_batches)
    aligned = data.with_values(np.ascontiguousarray(aligner.points.T), slope=lambda: 1)
    if disjoint_batches:
        aligned = aligned.with_notes(
            "did not shift the batches whose marker genes show no cell type in common with the "
            f"others: {format_list(disjoint_batches)}. To shift them, set `assume_shared_type`"
        )
    if small_batches := [name for name in list(batches)[1:] if name not in large_batches]:
        return aligned.with_notes(
            f"did not align batches of under {MIN_CELL_COUNT} cells: {format_list(small_batches)}"
        )
    return aligned


def _align_in_order(aligner: Aligner, cells_by_batch: dict[str, IntArray]) -> list[str]:
    """Align each batch to those before it, and return the names of those that share no type.

    Such a batch is deferred, since a later batch may share types with both it and the reference.
    """
    if len(cells_by_batch) < 2:
        return []
    samples = {name: aligner.sample_cells(cells) for name, cells in cells_by_batch.items()}
    # Only a batch with several clusters defines markers, so those come first.
    pending = dict(sorted(samples.items(), key=lambda item: len(item[1].clusters) == 1))
    reference, disjoint_batches = pending.pop(next(iter(pending))), []
    while pending:
        statuses: dict[str, AlignmentStatus] = {}
        for name, sample in pending.items():
            stop_if_asked()
            statuses[name] = aligner.align_batch(cells_by_batch[name], sample, reference)
            if statuses[name] == "aligned":
                break
        else:
            name = next(iter(pending))
            if statuses[name] == "ambiguous":
                raise InputError(
                    f"batch '{name}' has one cell population that resembles one of another batch, "
                    "but some genes are expressed in only one of the two, and no other cell type "
                    "shows whether that is a batch effect. If they are two cell types, set "
                    "`batch: none` (--batch none). If they are one type, set "
                    "`assume_shared_type: true` (--assume-shared-type true)."
                )
            disjoint_batches.append(name)
        sample = pending.pop(name)
        if pending:
            reference = aligner.sample_cells(np.concatenate([sample.cells, reference.cells]))
    return disjoint_batches


PLUGIN = Transform(
    "align_batches",
    align_batches,
    AlignmentSettings,
    title="alignment of batches by mutual nearest neighbors",
    summary="Shifts each batch of cells onto the others, and then each cell type that they share.",
    cite=["Haghverdi et al. 2018, Nature Biotechnology 36:421"],
)

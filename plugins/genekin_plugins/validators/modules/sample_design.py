"""Recovers the individual samples of a preprocessed dataset, and the dependence between them."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd

from genekin.plugin import (
    AxisMetadata,
    Dataset,
    InputError,
    IntArray,
    apply_steps,
    infer_roles,
    is_single_cell,
)
from genekin_plugins.validators.modules.association import Blocks

_DESIGN_STEPS = ("remove_batch", "replicates", "subtract_control")
"""The steps after which the columns are no longer independent measurements."""
_MAX_EMBEDDED_BULK_COUNT = 200
_ORIGIN_HEADINGS = ("sample", "sample_id", "orig.ident", "library")


def restore_samples(dataset: Dataset) -> Dataset:
    """Return `dataset` as its steps would have left it without `_DESIGN_STEPS`.

    A test on values from which batch or subject effects were subtracted would underestimate the
    variance. Steps that precede `dataset.unmixed` cannot be undone.
    """
    state = dataset.unmixed
    if state is None:
        return dataset
    steps = dataset.steps[len(state.steps) :]
    if not any(step.name in _DESIGN_STEPS for step in steps):
        return dataset
    is_merged = "spread" in state.cells
    for step in steps:
        if step.retained_indices:
            genes, samples = step.retained_indices
            samples = dataset.columns.include_merged_indices(samples) if is_merged else samples
            state = state.take(
                np.isin(state.rows.retained_indices, genes),
                np.isin(state.columns.retained_indices, samples),
            )
        elif step.name not in _DESIGN_STEPS and not step.imputes:
            state = apply_steps(state, {step.name: step.settings})
        is_merged |= step.name == "replicates"
    return state


def get_sample_metadata(dataset: Dataset) -> AxisMetadata:
    """Return the samples' metadata, with the roles that the sheet's headings imply."""
    samples = dataset.columns
    if samples.table is None:
        return samples
    if "group" in samples.fields:
        # A merged column keeps the sheet row of its first replicate, which may differ in others.
        members = samples.include_merged_indices(samples.retained_indices)
        counts = samples.table.iloc[members].groupby(samples.fields["group"][members]).nunique()
        fields = {name: field for name, field in samples.fields.items() if name != "batch"}
        table = samples.table.loc[:, (counts <= 1).all().to_numpy()]
        return replace(samples, table=table, fields=fields)
    with suppress(InputError):
        return infer_roles(dataset, tested="none").data.columns
    return samples


def has_cells(dataset: Dataset) -> bool:
    """Return whether the columns are cells. An embedding without its genes has only its size."""
    if dataset.scale == "embedding" and dataset.unreduced is None:
        return dataset.shape[1] > _MAX_EMBEDDED_BULK_COUNT
    return is_single_cell(dataset)


def build_blocks(samples: AxisMetadata, *, are_cells: bool) -> Blocks:
    """Encode batches and subjects. Cells without subjects are grouped by their sample of origin."""
    batch, subject = (encode_field(samples, role) for role in ("batch", "subject"))
    if are_cells and subject is None:
        sheet = samples.to_frame("").rename(columns=lambda heading: str(heading).casefold())
        origins = sheet.loc[:, sheet.columns.isin(_ORIGIN_HEADINGS)].dropna(axis=1)
        candidates = (pd.factorize(column)[0] for _, column in origins.items())
        subject = next((codes for codes in candidates if 1 < codes.max() + 1 < len(codes)), None)
    if subject is not None and not 1 < subject.max() + 1 < len(subject):
        subject = None
    return Blocks(np.zeros(len(samples.ids), int) if batch is None else batch, subject, are_cells)


def encode_field(samples: AxisMetadata, role: str) -> IntArray | None:
    """Return the codes of the samples' `role`, or `None` if no column has it."""
    labels = samples.get(role)
    return None if labels is None else pd.factorize(labels)[0]

"""Applies preprocessing steps, and replays them on a subset of the data or without filters."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from genekin.contract.declarations import Transform
from genekin.contract.invocation import invoke_plugin
from genekin.contract.registry import parse_plugin_entry
from genekin.contract.settings import Settings
from genekin.data.axis_metadata import AxisMetadata, describe_exclusions
from genekin.data.dataset import Axis, Dataset, Matrix, Step
from genekin.data.sample_quality import SampleSwapError
from genekin.data.sparse import DENSE_REMEDY
from genekin.errors import EmptyDatasetError, InputError, format_count, format_list
from genekin.inputs.expression_level import unmark_weak_genes
from genekin.runtime.arrays import IntArray
from genekin.runtime.memory import LARGE_FILE_REMEDY, Need, require_memory

_BUFFER_BYTES, _BYTES_PER_ID = 20e6, 300


@dataclass(frozen=True)
class Preprocessing:
    """A transform with validated settings."""

    plugin: Transform
    settings: Settings

    @classmethod
    def parse(cls, entry: object, base_directory: Path | None = None) -> Self:
        """Parse a config entry: `name` or `{name: settings}`."""
        return cls(*parse_plugin_entry(Transform, entry, base_directory))

    def apply(self, data: Dataset) -> Dataset:
        """Return the transformed data, with the step and its exclusions recorded."""
        plugin = self.plugin
        try:
            transformed = unmark_weak_genes(data, self._run_transform(data))
        except SampleSwapError:
            raise
        except InputError as error:
            error_type = EmptyDatasetError if isinstance(error, EmptyDatasetError) else InputError
            raise error_type(f"{plugin.name}: {error}") from None
        notes = list(transformed.notes[len(data.notes) :])
        is_reduction = transformed.components is not data.components
        if not plugin.selects and not is_reduction:
            notes += describe_exclusions(data.rows, transformed.rows, "gene")
        retained_indices = (
            (transformed.rows.retained_indices, transformed.columns.retained_indices)
            if plugin.selects
            else None
        )
        mixes = () if plugin.selects else plugin.mixes
        filters_genes = (
            plugin.selects
            and transformed.shape[0] < data.shape[0]
            and transformed.shape[1] == data.shape[1]
        )
        is_lossy = mixes or filters_genes or _has_merged_samples(data, transformed)
        unmixed = data.unmixed or (data if is_lossy else None)
        with invoke_plugin(plugin):
            settings = plugin.resolve(data, self.settings) if plugin.resolve else self.settings
        step = Step(
            plugin.name,
            settings.model_dump(),
            mixes,
            retained_indices,
            plugin.effect,
            plugin.imputes,
        )
        return replace(
            transformed,
            steps=(*data.steps, step),
            notes=(*data.notes, *(f"{plugin.name}: {note}" for note in notes)),
            # A refit leaves out components, so a replay starts after the step that computed them.
            unmixed=None if is_reduction else unmixed,
            unreduced=self._update_unreduced(data, transformed),
        )

    def _update_unreduced(self, data: Dataset, transformed: Dataset) -> Dataset | None:
        """Return the state from which `Dataset.expression` derives after this step."""
        plugin, unreduced = self.plugin, data.unreduced
        if data.components:
            return unreduced
        if unreduced is not None:
            # Expression values are normalized logs with the samples of `transformed`, even if
            # these steps follow the selection of genes.
            if (
                plugin.effect == "log2"
                or transformed.normalized > data.normalized
                or _has_merged_samples(data, transformed)
            ):
                return self._transform_expression(data)
            return unreduced
        genes = transformed.get_input_axis("genes")
        expressed_indices = genes.include_expressed().retained_indices
        is_expressed = np.isin(data.rows.retained_indices, expressed_indices)
        selects_genes = plugin.selects and is_expressed.sum() > transformed.shape[0]
        if selects_genes or transformed.components or plugin.effect not in (None, "log2"):
            snapshot = data.without_rows(~is_expressed, f"{plugin.name}: not expressed")
            return replace(snapshot, unmixed=None)
        return None

    def _transform_expression(self, data: Dataset) -> Dataset | None:
        """Apply the step to `data.expression`; return `None` if it rejects the additional genes."""
        try:
            return self._run_transform(data.expression)
        except InputError:
            return None

    def estimate_memory(self, data: Dataset) -> Need:
        """Return the memory that the step allocates, including any dense copy of `data`."""
        if data.sparse is None:
            return estimate_dense_step(data, self.plugin.matrix_copies)
        if self.plugin.sparse:
            return estimate_dense_step(data, 0)
        return Need(estimate_dense_step(data, self.plugin.matrix_copies + 1).bytes, DENSE_REMEDY)

    def _run_transform(self, data: Dataset) -> Dataset:
        gene_count, sample_count = data.shape
        shape = f"{format_count(gene_count, 'gene')} x {format_count(sample_count, 'sample')}"
        require_memory(self.estimate_memory(data), f"processing {shape}")
        with invoke_plugin(self.plugin):
            transformed = self.plugin.apply(
                data if self.plugin.sparse else data.densify(), self.settings
            )
            if not isinstance(transformed, Dataset):
                raise TypeError(f"it returned a {type(transformed).__name__}, not a Dataset")
            is_reduction = transformed.components is not data.components
            genes = transformed.get_input_axis("genes") if is_reduction else transformed.rows
            if not _are_removals_recorded(data.rows, genes):
                raise ValueError(
                    "genes are missing from the exclusion log. Drop them with `data.without_rows`"
                )
        for noun, before, after in (
            ("gene", data.rows, genes),
            ("sample", data.columns, transformed.columns),
        ):
            if not len(after.retained_indices):
                reasons = format_list(dict.fromkeys(after.reasons[before.retained_indices]))
                raise EmptyDatasetError(
                    f"no {noun} is left ({reasons}). Relax or remove this step."
                )
        return (
            transformed
            if transformed.storage is data.storage
            else transformed.require_finite_values()
        )


def estimate_dense_step(data: Matrix, copy_count: float) -> Need:
    """Return the memory for `copy_count` dense copies of `data`, and for buffers and ids."""
    matrix_bytes = 8 * math.prod(data.shape)
    # A step that excludes genes also copies the other arrays.
    other_bytes = sum(array.nbytes for array in data.cells.values())
    id_bytes = _BYTES_PER_ID * sum(data.shape)
    return Need(
        copy_count * matrix_bytes + other_bytes + id_bytes + _BUFFER_BYTES, LARGE_FILE_REMEDY
    )


def _has_merged_samples(before: Dataset, after: Dataset) -> bool:
    return "group" in after.columns.fields and "group" not in before.columns.fields


def _are_removals_recorded(before: AxisMetadata, after: AxisMetadata) -> bool:
    """Return whether every removed row was merged or has an exclusion reason."""
    if after.size != before.size:
        return False
    removed_indices = before.retained_indices[
        ~np.isin(before.retained_indices, after.include_merged_indices(after.retained_indices))
    ]
    return not len(removed_indices) or bool(after.reasons[removed_indices].all())


def apply_steps(data: Dataset, *steps: object) -> Dataset:
    """Apply preprocessing steps in order, after validating all of them.

    Parameters
    ----------
    data : Dataset
        The input, which is not modified.
    *steps : str or mapping
        Each is the name of a transform, or `{name: settings}`.

    Returns
    -------
    Dataset
        The transformed data, with the steps recorded in `Dataset.steps`.

    Raises
    ------
    InputError
        If a step is invalid, rejects the data, or excludes every gene or sample.
    """
    for step in [Preprocessing.parse(step) for step in steps]:
        data = step.apply(data)
    return data


def replay_without_columns(data: Dataset, axis: Axis, columns: IntArray) -> Matrix | None:
    """Return the matrix for clustering `axis`, preprocessed without `columns` (input indices).

    Return `None` if no step let them affect the other columns, so that dropping them suffices.
    """
    column_axis: Axis = "samples" if axis == "genes" else "genes"
    if (state := data.unmixed) is None:
        return None
    steps = data.steps[len(state.steps) :]
    if not any(column_axis in step.mixes for step in steps):
        return None
    if column_axis == "samples":
        state = state.take(
            columns=~np.isin(
                state.columns.retained_indices, data.columns.include_merged_indices(columns)
            )
        )
    else:
        state = state.take(rows=~np.isin(state.rows.retained_indices, columns))
    for step in steps:
        if step.retained_indices:
            genes, samples = step.retained_indices
            state = state.take(
                np.isin(state.rows.retained_indices, genes),
                np.isin(state.columns.retained_indices, samples),
            )
        else:
            state = Preprocessing.parse({step.name: step.settings})._run_transform(state)
    return state.orient_by_axis(axis)


def replay_without_filters(data: Dataset) -> Dataset | None:
    """Return the data as the steps would have left them, had no selecting step excluded a gene.

    Parameters
    ----------
    data : Dataset
        Preprocessed data.

    Returns
    -------
    Dataset or None
        Missing values are not imputed. `None` if no gene was filtered, or a step cannot be
        replayed.
    """
    if (state := data.unmixed) is None:
        return None
    steps = data.steps[len(state.steps) :]
    if not any(
        step.retained_indices and len(step.retained_indices[0]) < state.shape[0] for step in steps
    ):
        return None
    try:
        for step in steps:
            if step.retained_indices:
                is_retained = np.isin(state.columns.retained_indices, step.retained_indices[1])
                state = state if is_retained.all() else state.take(columns=is_retained)
            elif not (replay := Preprocessing.parse({step.name: step.settings})).plugin.imputes:
                state = _transform_valid_rows(replay, state, data.rows.retained_indices)
    except InputError:
        return None
    return state


def _transform_valid_rows(step: Preprocessing, data: Dataset, retained_rows: IntArray) -> Dataset:
    """Apply `step`; if it rejects the data, only to rows within the range of `retained_rows`.

    A filter may have excluded the values that the step rejects, such as zeros before a logarithm.
    """
    try:
        return step._run_transform(data)
    except InputError:
        retained = data.values[np.isin(data.rows.retained_indices, retained_rows)]
        is_outside = (data.values < np.nanmin(retained)) | (data.values > np.nanmax(retained))
        return step._run_transform(data.take(np.flatnonzero(~is_outside.any(axis=1))))

"""Assigns new rows to the clusters of a fitted model, after aligning their columns."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from genekin.clustering.fitted_analysis import FittedAnalysis
from genekin.clustering.labels import validate_fit
from genekin.clustering.validation import Choice
from genekin.contract.invocation import invoke_plugin
from genekin.contract.metrics import exclude_unusable_rows, find_unusable_rows, require_accepted
from genekin.data.axis_metadata import AxisMetadata
from genekin.data.components import PrincipalComponents, list_component_names
from genekin.data.dataset import Axis, Dataset, Matrix, Step
from genekin.data.id_matching import match_ids
from genekin.errors import InputError, format_list
from genekin.inputs.conversion import as_dataset
from genekin.inputs.depth import get_target_depth
from genekin.inputs.scale_inference import infer_scale
from genekin.runtime import parallel
from genekin.runtime.arrays import IntArray, freeze_array

_DEPTH_TOLERANCE = 1e-4
_MAX_RADIUS_RATIO = 2


def predict_clusters(fitted: FittedAnalysis, k: int, data: Any) -> FittedAnalysis:
    """Return an analysis of the rows of `data`, with the model that `fitted` has at `k`."""
    analysis, training_fit = fitted.analysis, fitted.fits[k]
    algorithm = analysis.algorithm
    if algorithm.predict is None:
        raise InputError(f"{algorithm.name} fits no model that new rows could be assigned to")
    dataset = as_dataset(data)
    matrix = _align_columns(dataset, fitted.dataset, fitted.matrix, analysis.metric)
    require_accepted(algorithm, matrix)
    with parallel.configure_execution(fitted.threads), invoke_plugin(algorithm):
        training_data = [fitted.matrix] if algorithm.needs_training_data else []
        fit = validate_fit(
            algorithm.predict(matrix, analysis.settings, training_fit, *training_data), matrix.shape
        )
    fit = replace(fit, k=k, parameters=training_fit.parameters, details=training_fit.details)
    derived = {"choice": Choice(k, "that of the fitted model", {})}
    origin = fitted.axis, fitted.seed, fitted.settings, fitted.directory
    predicted = FittedAnalysis(dataset, matrix, {k: fit}, *origin, derived=derived)
    return replace(predicted, is_precomputed=fitted.is_precomputed)


def _align_columns(
    new_data: Dataset, training_data: Dataset, training_rows: Matrix, metric: str | None
) -> Matrix:
    """Return the usable rows of `new_data`, in the columns of `training_rows`."""
    axis, columns = training_rows.axis, training_rows.columns
    matrix = new_data.orient_by_axis(axis)
    if training_data.components and not _has_component_columns(matrix, columns):
        matrix = _project_rows(new_data, training_data, training_data.components, axis)
    else:
        _require_same_components(new_data, training_data)
        _require_same_scale(new_data, training_data.steps, get_target_depth(training_data))
    matrix = _select_columns(matrix, columns).densify()
    usable = exclude_unusable_rows(matrix, find_unusable_rows(matrix, metric))
    if not usable.shape[0]:
        raise InputError(
            f"none of the new rows can be assigned ({format_list(set(usable.rows.reasons))})"
        )
    if not (new_data.source or new_data.steps):
        _require_same_range(usable, training_rows, training_data.steps)
    return usable


def _require_same_range(new_rows: Matrix, training_rows: Matrix, steps: Sequence[Step]) -> None:
    """Reject rows without recorded steps, if their values show that they lack the fitted ones."""
    if not (step_names := _list_value_steps(steps)):
        return
    training_values = pd.DataFrame(training_rows.densify().values)
    centre = training_values.mean().to_numpy()
    new_radii, training_radii = (
        ((values - centre) ** 2).mean(axis=1) ** 0.5
        for values in (pd.DataFrame(new_rows.values), training_values)
    )
    if new_radii.median() > _MAX_RADIUS_RATIO * training_radii.max():
        raise InputError(
            f"the model was fitted after the steps [{format_list(step_names, 20)}], which the new "
            f"rows seem to lack: most lie over {_MAX_RADIUS_RATIO} times as far from the center "
            "as any fitted row. Apply the same steps with gk.preprocess."
        )


def _has_component_columns(matrix: Matrix, components: AxisMetadata) -> bool:
    return set(matrix.columns.ids) <= set(components.input_ids)


def _require_same_components(new_data: Dataset, training_data: Dataset) -> None:
    new, fitted = new_data.components, training_data.components
    if new and fitted and not np.array_equal(new.loadings, fitted.loadings):
        raise InputError(
            "the new data have principal components of their own. Pass them without the step "
            "`pca`, so that they are projected on the fitted components."
        )


def _project_rows(
    new_data: Dataset, training_data: Dataset, components: PrincipalComponents, axis: Axis
) -> Matrix:
    """Return the scores of `new_data` on the components of `training_data`."""
    steps, reduction_index = training_data.steps, components.step_index
    if later_names := _list_value_steps(steps[reduction_index + 1 :]):
        raise InputError(
            f"the steps [{format_list(later_names, 20)}] changed the principal components, and "
            "cannot be applied to new rows. Cluster the old and the new rows together."
        )
    depth = get_target_depth(training_data)
    # Data from memory record no steps, so only their values show that they lack the log.
    is_logged = any(step.effect == "log2" for step in steps[:reduction_index])
    if is_logged and depth and not new_data.steps and infer_scale(new_data) == "counts":
        step_names = format_list(_list_value_steps(steps[:reduction_index]), 20)
        raise InputError(
            f"the new data are counts, but the model was fitted after the steps [{step_names}]. "
            f"Apply those with gk.preprocess, with `depth: {depth:g}` in `counts` or `normalize`."
        )
    _require_same_scale(new_data, steps[:reduction_index], depth)
    matrix = _select_columns(new_data.orient_by_axis(axis), components.features)
    sparse = matrix.sparse if axis == "samples" else None
    scores = freeze_array(components.project(sparse or matrix.values))
    columns = AxisMetadata.from_ids(list_component_names(scores.shape[1]))
    return Matrix(scores, matrix.rows, columns, axis=axis)


def _select_columns(matrix: Matrix, columns: AxisMetadata) -> Matrix:
    """Return `matrix` with the retained entries of `columns`, matched by name or by index."""
    new_columns = matrix.columns
    indices: IntArray
    if np.array_equal(new_columns.ids, columns.ids):
        indices = np.arange(len(new_columns.retained_indices))
    elif _has_names(new_columns) and _has_names(columns):
        matches = match_ids(columns.ids, new_columns.ids)
        if missing_ids := [name for name in columns.ids if name not in matches]:
            raise InputError(
                f"the new data lack {format_list(missing_ids)}. Add them, with missing values if "
                "necessary. For an embedding of an AnnData, pass gk.read(adata, obsm=NAME)."
            )
        if not pd.Index(new_columns.ids).is_unique:
            raise InputError(
                "the new data have duplicate column names, so their columns must be in the "
                "fitted order"
            )
        indices = pd.Index(new_columns.ids).get_indexer(
            pd.Index(matches[name] for name in columns.ids)
        )
    elif len(new_columns.retained_indices) in (len(columns.retained_indices), columns.size):
        indices = (
            np.arange(len(new_columns.retained_indices))
            if len(new_columns.retained_indices) == len(columns.retained_indices)
            else columns.retained_indices
        )
    else:
        raise InputError(
            f"the model has {len(columns.retained_indices):,} columns, but the new rows have "
            f"{len(new_columns.retained_indices):,}"
            + ". The model clusters samples, so pass the new samples as columns"
            * (matrix.axis == "samples")
        )
    is_aligned = np.array_equal(indices, np.arange(matrix.shape[1]))
    return matrix if is_aligned else matrix.take(columns=indices)


def _has_names(metadata: AxisMetadata) -> bool:
    """Return whether the axis has names other than a data frame's default integer labels."""
    return metadata.names is not None and list(metadata.names) != list(
        map(str, range(metadata.size))
    )


def _list_value_steps(steps: Sequence[Step]) -> list[str]:
    return [step.name for step in steps if step.retained_indices is None and not step.imputes]


def _require_same_scale(new_data: Dataset, steps: Sequence[Step], depth: float | None) -> None:
    """Reject data whose recorded steps differ from the training data's. Arrays record none."""
    new_steps, fitted_steps = _list_value_steps(new_data.steps), _list_value_steps(steps)
    if new_steps != fitted_steps and (new_data.source or new_data.steps):
        raise InputError(
            f"the model was fitted after the steps [{format_list(fitted_steps, 20)}], but the "
            f"new data have had [{format_list(new_steps, 20)}]. Apply the same steps with "
            "gk.preprocess. If they are on that scale already, pass their to_frame()."
        )
    new_depth = get_target_depth(new_data)
    if depth and new_steps and not math.isclose(new_depth or 0, depth, rel_tol=_DEPTH_TOLERANCE):
        raise InputError(
            f"the model's samples were scaled to a total of {depth:g}, and the new samples were "
            f"not. Set `depth: {depth:g}` in their step `counts` or `normalize`."
        )

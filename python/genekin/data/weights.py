"""Applies weights to the columns of a matrix, like Cluster 3.0's EWEIGHT and GWEIGHT."""

from dataclasses import replace
from typing import Annotated

import numpy as np
import pandas as pd
from pydantic import Field

from genekin.data.axis_metadata import AxisMetadata
from genekin.data.id_matching import match_ids
from genekin.data.matrix import Matrix
from genekin.errors import InputError, format_list, format_unknown_name
from genekin.runtime.arrays import Floats

WeightsSetting = bool | tuple[float, ...] | str | None

ColumnWeights = Annotated[WeightsSetting, Field(union_mode="left_to_right")]
"""The type of a setting: `true` for the weights in the input, the name of a column of the sample
sheet or of the annotations, or a number for each input column."""

_DEFAULT_WEIGHT_COLUMNS = ("EWEIGHT", "GWEIGHT", "weight")
_MAX_WEIGHT = 1e12


def has_input_weights(metadata: AxisMetadata) -> bool:
    """Return whether the input has weights for an axis.

    Parameters
    ----------
    metadata : AxisMetadata
        The genes or the samples.

    Returns
    -------
    bool
        Whether its table has a column `EWEIGHT`, `GWEIGHT` or `weight`.
    """
    table = metadata.table
    return table is not None and bool(match_ids(_DEFAULT_WEIGHT_COLUMNS, table.columns))


def apply_column_weights(data: Matrix, setting: WeightsSetting) -> Matrix:
    """Set the field `weight` on the columns of a matrix.

    Parameters
    ----------
    data : Matrix
        The matrix.
    setting : bool, str, tuple of float, or None
        The value of a `ColumnWeights` setting.

    Returns
    -------
    Matrix
        `data` itself if `setting` is `None` or false.

    Raises
    ------
    InputError
        If the weights are absent, out of range or all 0.
    """
    if setting is None or setting is False:
        return data
    weights = _read_weights(data.columns, setting)
    retained_weights = weights[data.columns.retained_indices]
    if (is_invalid := ~((retained_weights >= 0) & (retained_weights <= _MAX_WEIGHT))).any():
        raise InputError(
            f"the weight of {format_list(data.columns.ids[is_invalid])} is not a number from 0 to "
            f"{_MAX_WEIGHT:g}. Use 1 for full weight, and 0 to ignore a column."
        )
    if not retained_weights.any():
        raise InputError("every weight is 0. Use 1 for full weight.")
    return replace(data, columns=data.columns.with_fields({"weight": weights}))


def _read_weights(metadata: AxisMetadata, setting: bool | tuple[float, ...] | str) -> Floats:
    if not isinstance(setting, bool | str):
        if len(setting) != metadata.size:
            raise InputError(
                f"there are {len(setting):,} weights for the input's {metadata.size:,} columns"
            )
        return np.array(setting)
    table = pd.DataFrame() if metadata.table is None else metadata.table
    names = [setting] if isinstance(setting, str) else _DEFAULT_WEIGHT_COLUMNS
    matches = match_ids(names, table.columns)
    if not matches:
        raise InputError(
            format_unknown_name(
                "column of the sample sheet or the annotations", setting, table.columns
            )
            if isinstance(setting, str)
            else "the data have no EWEIGHT row, GWEIGHT column or sample sheet column `weight`. "
            "Name the column that holds the weights, or list them."
        )
    column = table[next(matches[name] for name in names if name in matches)]
    return pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.nan, copy=True)

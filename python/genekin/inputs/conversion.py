"""Converts arrays, data frames and AnnData objects to datasets."""

import os
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from genekin.contract.settings import Settings, parse_settings, split_keys
from genekin.data.dataset import Axis, Dataset
from genekin.data.raw_table import make_names_unique
from genekin.errors import InputError, format_unknown_name
from genekin.inputs.anndata_io import AnnDataPart, from_anndata, is_anndata
from genekin.inputs.layouts.column_table import ColumnTable, convert_to_numbers, is_mostly_numeric
from genekin.inputs.layouts.orientation import transpose_dataset
from genekin.inputs.layouts.reshaping import reshape_table
from genekin.kernel.copying import MemoryOrder


def get_default_axis(data: object) -> Axis:
    """Return the axis to cluster by default: samples for an AnnData, and genes for an array."""
    if isinstance(data, Dataset):
        return data.default_axis
    return "samples" if is_anndata(data) else "genes"


def convert_anndata_options(data: Any, options: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Convert an AnnData by its options `layer` and `obsm`; return it and the other options."""
    if not is_anndata(data):
        return data, dict(options)
    part_options, other_options = split_keys(options, AnnDataPart.model_fields)
    return from_anndata(data, parse_settings(AnnDataPart, part_options)), other_options


def as_dataset(data: Any, axis: Axis = "genes") -> Dataset:
    """Convert a Python object to a dataset.

    Parameters
    ----------
    data : Dataset, DataFrame, array_like or AnnData
        The rows are genes, except in an AnnData.
    axis : {"genes", "samples"}, default "genes"
        The axis that will be clustered. It affects only the memory layout of a copy.

    Returns
    -------
    Dataset

    Raises
    ------
    InputError
        If `data` is a path, or is not a matrix of numbers.
    """
    data, _ = convert_anndata_options(data, {})
    if isinstance(data, Dataset):
        return data
    order: MemoryOrder = "C" if axis == "genes" else "F"
    if isinstance(data, pd.DataFrame):
        return _convert_frame(data, order)
    if isinstance(data, str | os.PathLike):
        raise InputError(f"expected data, not a path. Read it first: gk.read({str(data)!r})")
    if hasattr(data, "tocsr"):
        return Dataset.of(data)
    try:
        array = np.asanyarray(data)
        if array.dtype.kind in "cmM" or not array.ndim:
            raise TypeError("it is not an array of real numbers")
        values = np.ma.filled(array.astype(np.float64, copy=False), np.nan)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"expected a dataset, a data frame or a matrix of numbers, but this "
            f"{type(data).__name__} cannot be converted: {error}"
        ) from None
    if values.ndim == 1:
        raise InputError("expected a matrix, not a vector. For one column, use x.reshape(-1, 1).")
    return Dataset.of(values, order=order)


class FrameOptions(Settings):
    """The options that select the columns of a data frame."""

    id: Hashable = None
    """The label of the column of gene ids."""
    columns: tuple[Hashable, ...] = ()
    """The labels of the samples' columns."""


def read_object(matrix: Any, transpose: bool | None, options: FrameOptions) -> Dataset:
    """Return `matrix` as a dataset. Unlike `as_dataset`, this detects a data frame's layout."""
    if isinstance(matrix, pd.DataFrame) and not matrix.empty:
        table = ColumnTable.from_frame(matrix)
        id_column = None if options.id is None else _find_column(table, "id", options.id)
        value_columns = [_find_column(table, "columns", label) for label in options.columns]
        if data := reshape_table(table, transpose, id_column, value_columns):
            return data
        return _convert_frame(_select_frame_columns(matrix, options))
    data = as_dataset(matrix)
    return transpose_dataset(data) if transpose else data


def _find_column(table: ColumnTable, option: str, label: Hashable) -> int:
    if str(label) not in table.headings:
        raise InputError(f"{option}: {format_unknown_name('column', label, table.headings)}")
    return table.headings.index(str(label))


def _select_frame_columns(frame: pd.DataFrame, options: FrameOptions) -> pd.DataFrame:
    """Index `frame` by the column `id`, and drop the numeric columns that `columns` omits."""
    labels_by_text = {str(label): label for label in frame.columns}
    if options.id is not None and str(options.id) in labels_by_text:
        frame = frame.set_index(labels_by_text[str(options.id)])
    if not (selected := set(map(str, options.columns))):
        return frame
    is_retained = [
        str(label) in selected or not (column.dtype.kind in "iuf" or is_mostly_numeric(column))
        for label, column in frame.items()
    ]
    return frame.loc[:, is_retained]


def _convert_frame(frame: pd.DataFrame, order: MemoryOrder = "C") -> Dataset:
    """Convert a frame. Text columns are annotations; without an index, the first has the ids."""
    frame = frame.set_axis(make_names_unique([str(name) for name in frame.columns]), axis=1)
    text_columns = [
        name
        for name in frame.columns[[dtype.kind not in "iuf" for dtype in frame.dtypes]]
        if not is_mostly_numeric(frame[name])
    ]
    ids = frame.index
    if text_columns and text_columns[0] == frame.columns[0] and isinstance(ids, pd.RangeIndex):
        ids = pd.Index(frame.pop(text_columns.pop(0)))
    values = frame.drop(columns=text_columns)
    annotations = frame[text_columns].reset_index(drop=True) if text_columns else None
    array = convert_to_numbers(values)
    return Dataset.of(array, ids, values.columns, annotations=annotations, order=order)

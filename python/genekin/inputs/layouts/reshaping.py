"""Converts a long table, or one with samples in rows, to genes by samples."""

from collections.abc import Sequence

from genekin.data.dataset import Dataset
from genekin.errors import InputError
from genekin.inputs.layouts.column_table import ColumnTable
from genekin.inputs.layouts.long_table import read_long_table
from genekin.inputs.layouts.orientation import has_samples_in_rows, read_samples_in_rows


def reshape_table(
    table: ColumnTable,
    transpose: bool | None,
    id_column: int | None = None,
    value_columns: Sequence[int] = (),
) -> Dataset | None:
    """Return the dataset of `table`, or `None` if it already has a gene in each row.

    Parameters
    ----------
    table : ColumnTable
        The table to convert.
    transpose : bool or None
        Whether the rows are samples. `False` also disables pivoting; `None` detects the layout.
    id_column : int, optional
        The column that the user named as the ids.
    value_columns : sequence of int, optional
        The columns that the user named as the values.
    """
    if transpose is False:
        return None
    if len(value_columns) < 2:
        data = read_long_table(table, id_column, value_columns[0] if value_columns else None)
        if data is not None and transpose:
            raise InputError(
                f"{table.name} is a long table, which cannot be transposed. Remove `transpose`, "
                "and name the column of gene ids in the option `id` if it is not recognized."
            )
        if data is not None:
            return data
    if transpose:
        return read_samples_in_rows(table, id_column, value_columns)
    if not has_samples_in_rows(table, id_column):
        return None
    return read_samples_in_rows(table, id_column, value_columns).with_notes(
        "the ids show that the samples are in rows, so the table was transposed. "
        "`transpose: false` overrides that"
    )

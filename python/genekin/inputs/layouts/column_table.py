"""A table of named columns whose layout is not yet known, from a file or from a data frame."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from genekin.data.axis_metadata import to_string_array
from genekin.data.raw_table import make_names_unique
from genekin.errors import InputError
from genekin.runtime.arrays import BoolArray, Floats, IntArray, StringArray

_TYPE_SAMPLE_SIZE = 1000


@dataclass(frozen=True, eq=False)
class ColumnTable:
    """Lazy access to the columns, so that testing an ordinary matrix converts almost none."""

    name: str
    """The file name, for messages."""
    headings: Sequence[str]
    """Empty for an unnamed column."""
    is_numeric: BoolArray
    """Mask of the columns that mostly have numbers."""
    is_empty: BoolArray
    """Mask of the columns without values."""
    row_count: int
    """The number of data rows."""
    get_column: Callable[[int], NDArray[Any]]
    """Returns one column unconverted: the text of a file's fields, or a data frame's values."""
    get_values: Callable[[IntArray], Floats]
    """Returns columns as numbers. Raises `InputError` for a field that is not a number."""
    get_frame: Callable[[IntArray, IntArray], pd.DataFrame]
    """Returns rows and columns as metadata, with a default index."""

    @classmethod
    def from_frame(cls, frame: pd.DataFrame) -> Self:
        """Wrap a data frame.

        Parameters
        ----------
        frame : DataFrame
            Its index, unless it is the default one, becomes the first columns.

        Returns
        -------
        ColumnTable
        """
        headings = [str(heading) for heading in frame.columns]
        if isinstance(frame.index, pd.RangeIndex) and frame.index.name is None:
            frame = frame.reset_index(drop=True)
        else:
            headings = ["" if name is None else str(name) for name in frame.index.names] + headings
            parts = frame.index.to_frame(index=False), frame.reset_index(drop=True)
            frame = pd.concat(parts, axis=1, ignore_index=True)
        names = [heading or f"V{index + 1}" for index, heading in enumerate(headings)]
        frame = frame.set_axis(make_names_unique(names), axis=1)
        is_numeric = np.array([dtype.kind in "iuf" for dtype in frame.dtypes], bool)
        for index in np.flatnonzero(~is_numeric).tolist():
            is_numeric[index] = is_mostly_numeric(frame.iloc[:_TYPE_SAMPLE_SIZE, index])

        def get_values(columns: IntArray) -> Floats:
            return convert_to_numbers(frame.iloc[:, columns])

        return cls(
            "the data frame",
            headings,
            is_numeric,
            np.zeros(len(headings), bool),
            len(frame),
            lambda column: frame.iloc[:, column].to_numpy(),
            get_values,
            lambda rows, columns: frame.iloc[rows, columns].reset_index(drop=True),
        )

    def get_labels(self, column: int, rows: IntArray | slice = slice(None)) -> StringArray:
        """Return a column as strings.

        Parameters
        ----------
        column : int
            The column index.
        rows : ndarray of int or slice, optional
            The row indices. By default, all rows.

        Returns
        -------
        ndarray of str
        """
        return to_string_array(self.get_column(column)[rows])


def is_mostly_numeric(column: "pd.Series[Any]") -> bool:
    """Return whether a column of objects or strings has numbers in half its non-missing rows."""
    if not (column.dtype == object or isinstance(column.dtype, pd.StringDtype)):
        return False
    return bool(2 * pd.to_numeric(column, errors="coerce").notna().sum() >= column.notna().sum())


def convert_to_numbers(frame: pd.DataFrame) -> Floats:
    """Return the values of `frame`, or raise `InputError` for the first that is not a number."""
    for name in frame.columns[[dtype.kind not in "iuf" for dtype in frame.dtypes]]:
        column = frame[name]
        is_invalid = (column.notna() & pd.to_numeric(column, errors="coerce").isna()).to_numpy()
        if is_invalid.any():
            index = int(is_invalid.argmax())
            raise InputError(
                f"{frame.index[index]!r} in column {name!r} is {column.iloc[index]!r}, which is "
                "not a number. Correct it, or make it NaN."
            )
    return frame.to_numpy(np.float64, na_value=np.nan)

"""The ids and metadata of one axis of a matrix, including those of the excluded entries."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from genekin.data.symbols import find_symbols
from genekin.errors import format_count, format_list
from genekin.runtime.arrays import BoolArray, Floats, IntArray, StringArray, freeze_array
from genekin.runtime.locks import cached_property

_EMBEDDING_PREFIXES = ("embedding_x:", "embedding_y:")


def to_string_array(items: Iterable[object]) -> StringArray:
    """Convert `items` to a read-only object array of `str`."""
    return freeze_array(np.array(list(map(str, items)), dtype=object))


@dataclass(frozen=True, eq=False)
class AxisMetadata:
    """The metadata of the genes, or of the samples, which are called entries here.

    `names`, `table` and `fields` cover every entry of the input, including the excluded ones.

    Parameters
    ----------
    size : int
        The number of input entries.
    retained_indices : ndarray of int
        The input index of each row, or column, of the matrix.
    names, table, fields : optional
        The ids, the user's metadata, and the metadata that genekin interprets.
    """

    size: int
    """The number of input entries."""
    retained_indices: IntArray
    """The input index of each row, or column, of the matrix."""
    names: StringArray | None = None
    """The input ids. `None` for an unlabeled array, whose ids are the indices."""
    table: pd.DataFrame | None = None
    """The gene annotations, or the sample sheet."""
    fields: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    """The metadata that genekin interprets: `class`, `condition`, `time` and its `time_label`,
    `reason` (for exclusion) and, after a merge, `group` (the input index of the representative) and
    the representative's new `name`. `is_expressed` marks the excluded genes that are expressed.
    `embedding_x:NAME` and `embedding_y:NAME` are the coordinates of `embeddings`."""
    holds_genes: bool = field(default=False, kw_only=True)
    """Whether the entries are genes, which alone have symbols. `Dataset` sets it."""

    @classmethod
    def from_ids(cls, names: Iterable[object] | int, table: pd.DataFrame | None = None) -> Self:
        """Create the metadata of an axis on which every entry is retained.

        Parameters
        ----------
        names : iterable or int
            The ids, or the number of unlabeled entries.
        table : DataFrame, optional
            One row for each entry.

        Returns
        -------
        AxisMetadata
        """
        if isinstance(names, int):
            return cls(names, freeze_array(np.arange(names)), None, table)
        ids = to_string_array(names)
        return cls(len(ids), freeze_array(np.arange(len(ids))), ids, table)

    @cached_property
    def input_ids(self) -> StringArray:
        """The ids of all input entries."""
        return to_string_array(range(self.size)) if self.names is None else self.names

    @cached_property
    def ids(self) -> StringArray:
        """The ids of the retained entries."""
        return freeze_array(self.fields.get("name", self.input_ids)[self.retained_indices])

    @cached_property
    def symbols(self) -> StringArray | None:
        """Each input row's gene symbol, or an empty string; None without a column of symbols."""
        if self.table is None or not self.holds_genes:
            return None
        return find_symbols(self.table, self.input_ids)

    @cached_property
    def display_names(self) -> StringArray:
        """Each retained row's gene symbol, or else its id."""
        if self.symbols is None:
            return self.ids
        symbols = self.symbols[self.retained_indices]
        return freeze_array(np.where(symbols == "", self.ids, symbols))

    @property
    def reasons(self) -> StringArray:
        """Why each input entry was excluded; empty if it was not."""
        return self.fields["reason"] if "reason" in self.fields else np.full(self.size, "", object)

    @property
    def embeddings(self) -> dict[str, Floats]:
        """The input's 2-D embeddings by name, such as `X_umap`, with a row per retained entry."""
        x_prefix = _EMBEDDING_PREFIXES[0]
        names = [key.removeprefix(x_prefix) for key in self.fields if key.startswith(x_prefix)]
        return {
            name: np.column_stack([self.fields[prefix + name] for prefix in _EMBEDDING_PREFIXES])[
                self.retained_indices
            ]
            for name in names
        }

    def with_embeddings(self, embeddings: Mapping[str, Floats]) -> Self:
        """Return a copy with two-dimensional embeddings added or replaced.

        Parameters
        ----------
        embeddings : mapping of str to ndarray, shape (size, 2)
            The coordinates, which are copied. NaN marks an entry that has none.

        Returns
        -------
        AxisMetadata
        """
        return self.with_fields(
            {
                prefix + name: np.array(coordinates[:, dimension], np.float64)
                for name, coordinates in embeddings.items()
                for dimension, prefix in enumerate(_EMBEDDING_PREFIXES)
            }
        )

    def get(self, name: str) -> NDArray[Any] | None:
        """Return a field's values for the retained entries.

        Parameters
        ----------
        name : str
            A key of `fields`.

        Returns
        -------
        ndarray or None
            `None` if there is no such field.
        """
        return self.fields[name][self.retained_indices] if name in self.fields else None

    def to_frame(self, index_name: str) -> pd.DataFrame:
        """Return the rows of `table` for the retained entries.

        Parameters
        ----------
        index_name : str
            The name of the index, which holds the ids.

        Returns
        -------
        DataFrame
        """
        table = (
            pd.DataFrame(index=self.retained_indices)
            if self.table is None
            else self.table.iloc[self.retained_indices]
        )
        return table.infer_objects().set_axis(pd.Index(self.ids, name=index_name))

    def with_fields(self, fields: Mapping[str, NDArray[Any]]) -> Self:
        """Return a copy with fields added or replaced.

        Parameters
        ----------
        fields : mapping of str to ndarray, shape (size,)
            The arrays become read-only.

        Returns
        -------
        AxisMetadata
        """
        return replace(
            self, fields={**self.fields, **{k: freeze_array(v) for k, v in fields.items()}}
        )

    def take(self, selection: IntArray | BoolArray) -> Self:
        """Return a subset of the retained entries, without recording an exclusion.

        Parameters
        ----------
        selection : ndarray of int or bool
            Indices, or a mask, of the retained entries.

        Returns
        -------
        AxisMetadata
        """
        return replace(self, retained_indices=freeze_array(self.retained_indices[selection]))

    def exclude(self, mask: BoolArray, reason: str) -> Self:
        """Return a copy without the masked entries.

        Parameters
        ----------
        mask : ndarray of bool
            One value for each retained entry.
        reason : str
            Recorded for each masked entry, and for those that were merged into it.

        Returns
        -------
        AxisMetadata
        """
        reasons = self.reasons.copy()
        reasons[self.include_merged_indices(self.retained_indices[mask])] = reason
        return self.take(~mask).with_fields({"reason": reasons})

    def mark_expressed(self, input_indices: IntArray) -> Self:
        """Return a copy that marks excluded genes as expressed.

        Parameters
        ----------
        input_indices : ndarray of int
            The genes to mark.

        Returns
        -------
        AxisMetadata
        """
        is_expressed = self.fields.get("is_expressed", np.zeros(self.size, bool)).copy()
        is_expressed[input_indices] = True
        return self.with_fields({"is_expressed": is_expressed})

    def include_expressed(self) -> Self:
        """Return a copy that also retains the excluded genes that are expressed.

        Returns
        -------
        AxisMetadata
            Those genes follow the previously retained ones.
        """
        input_indices = np.flatnonzero(self.fields.get("is_expressed", ()))
        return replace(
            self,
            retained_indices=freeze_array(np.concatenate([self.retained_indices, input_indices])),
        )

    def include_merged_indices(self, input_indices: IntArray) -> IntArray:
        """Return entries together with those that were merged into them.

        Parameters
        ----------
        input_indices : ndarray of int
            The representatives.

        Returns
        -------
        ndarray of int
            Input indices.
        """
        if "group" not in self.fields:
            return input_indices
        return np.flatnonzero(np.isin(self.fields["group"], input_indices))

    def expand_to_input(self, values: NDArray[Any], fill: float) -> NDArray[Any]:
        """Map values of the retained entries to all input entries.

        Parameters
        ----------
        values : ndarray, shape (retained_count, ...)
            A merged entry receives the value of its representative.
        fill : float
            The value of the excluded entries.

        Returns
        -------
        ndarray, shape (size, ...)
        """
        expanded = np.full((self.size, *values.shape[1:]), fill, values.dtype)
        expanded[self.retained_indices] = values
        return freeze_array(expanded[self.fields["group"]] if "group" in self.fields else expanded)

    def find_replicate_groups(self) -> IntArray | None:
        """Group the retained entries by condition and time.

        Returns
        -------
        ndarray of int, or None
            Each entry's group, numbered by condition in order of first appearance, and then by
            time. `None` if there are neither conditions nor times.
        """
        conditions, times = self.get("condition"), self.get("time")
        if conditions is None and times is None:
            return None
        keys = np.zeros((len(self.retained_indices), 2))
        if conditions is not None:
            keys[:, 0] = pd.factorize(conditions)[0]
        if times is not None:
            keys[:, 1] = times
        groups: IntArray = np.unique(keys, axis=0, return_inverse=True)[1].ravel()
        return groups

    @property
    def has_replicates(self) -> bool:
        """Whether any retained entries share their condition and time."""
        groups = self.find_replicate_groups()
        return groups is not None and int(groups.max()) + 1 < len(groups)

    def find_experiment_groups(self) -> IntArray:
        """Group the retained entries into independent experiments.

        Returns
        -------
        ndarray of int
            The replicate groups if there are several, and otherwise one group for each entry.
        """
        groups = self.find_replicate_groups()
        return (
            np.arange(len(self.retained_indices)) if groups is None or not groups.any() else groups
        )

    def compute_design_order(self) -> IntArray:
        """Sort the retained entries by condition and time, where these are known.

        Returns
        -------
        ndarray of int
            A stable order of the retained entries.
        """
        groups = self.find_replicate_groups()
        return (
            np.arange(len(self.retained_indices))
            if groups is None
            else np.argsort(groups, kind="stable")
        )


def describe_exclusions(before: AxisMetadata, after: AxisMetadata, noun: str) -> list[str]:
    """Return a message for each reason for exclusion between two states of an axis."""
    if len(before.retained_indices) == len(after.retained_indices):
        return []
    reasons = after.reasons[before.retained_indices]
    return [
        f"excluded {format_count(int((reasons == reason).sum()), noun)} ({reason}): "
        + format_list(before.ids[reasons == reason])
        for reason in dict.fromkeys(reasons[reasons != ""])
    ]

"""Scores arbitrary labels against known classes."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from genekin import kernel
from genekin.clustering.result import Result, get_fitted_analysis
from genekin.errors import InputError, emit_warnings, format_count
from genekin.runtime.arrays import IntArray


def score(labels: Any, classes: Any = None, *, unassigned: Hashable = None) -> dict[str, float]:
    """Measure the agreement of cluster labels with known classes.

    Two series, mappings or results are aligned by index, and anything else by position. A row with
    a missing class (None, NaN or "") is not scored. A row with a missing label, or in cluster 0 of
    a `Result`, counts as a singleton cluster, as in the validator `agreement`.

    Parameters
    ----------
    labels : Result, Series, mapping or array_like
        Each row's cluster, as any hashable value.
    classes : Result, Series, mapping or array_like, optional
        Each row's class. By default, the known classes of the data of the result `labels`.
    unassigned : hashable, optional
        A value of `labels` that means "in no cluster", such as -1 for scikit-learn's labels.

    Returns
    -------
    dict of str to float
        `adjusted_rand`, `rand`, `jaccard`, the four pair counts, `nmi` and `ami`.

    Raises
    ------
    InputError
        If the arguments cannot be aligned, or if fewer than 2 rows have a class.

    Examples
    --------
    >>> import genekin as gk
    >>> scores = gk.score([7, 7, 3, 3, 3], ["T", "T", "B", "B", None])
    >>> scores["adjusted_rand"], scores["nmi"], scores["ami"]
    (1.0, 1.0, 1.0)
    """
    if classes is None:
        classes = _get_known_classes(labels)
    label_series, class_series = (
        _convert_to_series(labels, "labels", classes),
        _convert_to_series(classes, "classes", labels),
    )
    label_codes = _encode_values(label_series, "labels", unassigned)
    class_codes = _encode_values(class_series, "classes", None)
    if _has_index(labels, classes) and _has_index(classes, labels):
        class_codes = _align_classes(class_codes, class_series.index, label_series.index)
    elif len(label_codes) != len(class_codes):
        raise InputError(
            f"labels has {format_count(len(label_codes), 'row')}, but classes has "
            f"{len(class_codes):,}. Pass equal lengths, or two series that are indexed by id."
        )
    has_class = class_codes >= 0
    if (scored_count := np.count_nonzero(has_class)) < 2:
        raise InputError(f"scoring needs at least 2 rows with a class, got {scored_count}")
    return compute_agreement(class_codes[has_class], label_codes[has_class])


def compute_agreement(class_codes: IntArray, labels: IntArray) -> dict[str, float]:
    """Return all agreement measures. A negative label counts as a singleton cluster."""
    return kernel.compute_pair_scores(class_codes, labels) | kernel.compute_information_scores(
        class_codes, labels
    )


def _get_known_classes(labels: object) -> Any:
    fields = get_fitted_analysis(labels).matrix.rows.fields if isinstance(labels, Result) else {}
    if "class" not in fields:
        raise InputError("`classes` is required, unless `labels` is a result on data with classes")
    return fields["class"]


def _has_index(values: object, other: object) -> bool:
    """Return whether to align `values` by index. Beside a result, a default index is no id."""
    if isinstance(values, pd.Series) and isinstance(other, Result):
        return not (values.index.dtype.kind == "i" and values.index.equals(_build_range(other)))
    return isinstance(values, pd.Series | Mapping | Result)


def _build_range(result: Result) -> pd.RangeIndex:
    return pd.RangeIndex(len(result.ids))


def _convert_to_series(values: Any, name: str, other: object) -> "pd.Series[Any]":
    """Return `values` as a series whose index has the type of the index of `other`."""
    if isinstance(values, Result):
        index = _build_range(values) if _uses_positions(values, other) else pd.Index(values.ids)
        return pd.Series(np.where(values.labels > 0, values.labels, np.nan), index)
    if isinstance(values, str) or getattr(values, "ndim", 1) != 1 or isinstance(values, set):
        raise InputError(
            f"{name} must be one-dimensional, with a value for each row, got a "
            f"{type(values).__name__} of shape {np.shape(values)}"
        )
    series: pd.Series[Any] = pd.Series(values)
    if isinstance(other, Result) and _has_index(values, other):
        return series if _uses_positions(other, values) else series.rename(index=str)
    return series


def _uses_positions(result: Result, other: object) -> bool:
    """Return whether `other` refers to the rows of `result`, which have no names, by position."""
    if get_fitted_analysis(result).matrix.rows.names is not None:
        return False
    return isinstance(other, pd.Series | Mapping) and pd.Series(other).index.dtype.kind in "iu"


def _encode_values(values: "pd.Series[Any]", name: str, unassigned: Hashable) -> IntArray:
    """Return a code from 0 for each value, or -1 for a missing value and for `unassigned`."""
    try:
        codes, distinct = pd.factorize(values)
    except TypeError as error:
        raise InputError(f"{name} must have one hashable value for each row: {error}") from None
    is_missing = [value in ("", unassigned) for value in distinct.tolist()]
    return np.where(np.array([*is_missing, True])[codes], -1, codes)


def _align_classes(
    class_codes: IntArray, class_ids: "pd.Index[Any]", label_ids: "pd.Index[Any]"
) -> IntArray:
    """Return the class code of each of `label_ids`, or -1 if `class_ids` lacks it."""
    if class_ids.equals(label_ids):
        return class_codes
    if not class_ids.is_unique:
        raise InputError(
            f"the index of classes has the duplicate id {class_ids[class_ids.duplicated()][0]!r}. "
            "Remove the duplicates, or pass arrays to align by position."
        )
    indices = class_ids.get_indexer(label_ids)
    if not (indices >= 0).any():
        raise InputError(
            f"labels and classes share no id: their indexes start with {label_ids[:1].tolist()} "
            f"and {class_ids[:1].tolist()}. Pass arrays to align by position."
        )
    if unmatched_count := int(np.count_nonzero(indices < 0)):
        emit_warnings([f"classes lacks {unmatched_count:,} of the {len(indices):,} ids of labels"])
    return np.where(indices >= 0, class_codes[indices], -1)

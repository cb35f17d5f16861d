"""Validates linkage methods, and cuts and traverses linkage matrices."""

from typing import Literal, get_args

from genekin import _core
from genekin.errors import InputError, format_unknown_name
from genekin.kernel.conversion import as_floats, translate_kernel_errors
from genekin.runtime.arrays import Floats, IntArray

Linkage = Literal["single", "complete", "average", "weighted", "centroid", "median", "ward"]
"""A linkage method, named as in SciPy."""
LINKAGES: tuple[Linkage, ...] = get_args(Linkage)
"""The values of `Linkage`."""

_CORRELATIONS = ("pearson", "cosine", "abs_pearson", "abs_cosine")


def check_linkage(
    method: Linkage, metric: str, *, non_euclidean: bool = False
) -> Linkage | Literal["eisen"]:
    """Validate a linkage method for a metric, and return the method to build the tree with.

    Parameters
    ----------
    method : str
        One of `LINKAGES`.
    metric : str
        The name of the metric.
    non_euclidean : bool, default False
        Whether to allow centroid, median and Ward linkage with any metric.

    Returns
    -------
    str
        `method`, or `eisen` for centroid linkage on a correlation, which compares the clusters'
        mean profiles.

    Raises
    ------
    InputError
        If `method` is unknown, or is not defined for `metric`.
    """
    if method not in LINKAGES:
        raise InputError(format_unknown_name("linkage", method, LINKAGES))
    metric_name = str(metric).casefold()
    if method not in ("centroid", "median", "ward") or metric_name == "euclidean" or non_euclidean:
        return method
    if method == "centroid" and metric_name in _CORRELATIONS:
        return "eisen"
    raise InputError(
        f"{method} linkage is defined for Euclidean distances, not for {metric}. To cluster by "
        "correlation, standardize the rows and use euclidean. To apply its formula regardless, "
        "set non_euclidean to true."
    )


def cut_tree(tree: Floats, k: int) -> IntArray:
    """Cut a tree into `k` clusters, by applying its first `row_count - k` merges.

    Parameters
    ----------
    tree : ndarray, shape (row_count - 1, 4)
        A linkage matrix.
    k : int
        The number of clusters.

    Returns
    -------
    ndarray of int, shape (row_count,)
        The labels, numbered in the order of the clusters' first rows.

    Raises
    ------
    InputError
        If `tree` is invalid, or `k` is not between 1 and the row count.
    """
    with translate_kernel_errors():
        return _core.cut_at_k(as_floats(tree), k)


def cut_at_height(tree: Floats, height: float) -> IntArray:
    """Cut a tree by applying each merge whose subtree has no merge above `height`.

    Parameters
    ----------
    tree : ndarray, shape (row_count - 1, 4)
        A linkage matrix.
    height : float
        The maximum merge height.

    Returns
    -------
    ndarray of int, shape (row_count,)
        The labels.

    Raises
    ------
    InputError
        If `tree` is invalid.
    """
    with translate_kernel_errors():
        return _core.cut_at_height(as_floats(tree), height)


def get_leaf_order(tree: Floats) -> IntArray:
    """Return the leaf order of a tree.

    Parameters
    ----------
    tree : ndarray, shape (row_count - 1, 4)
        A linkage matrix.

    Returns
    -------
    ndarray of int, shape (row_count,)
        The row indices, from left to right.

    Raises
    ------
    InputError
        If `tree` is invalid.
    """
    with translate_kernel_errors():
        return _core.list_leaves(as_floats(tree))

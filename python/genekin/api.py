"""Defines the main public functions, on the same code as the command line and `gk.run`."""

import inspect
import os
from typing import Any

import numpy as np
import pandas as pd

from genekin import kernel
from genekin.clustering.analysis import Analysis
from genekin.clustering.fitted_analysis import fit_analysis
from genekin.clustering.result import Result, get_fitted_analysis
from genekin.clustering.validation import Validation, build_score_table
from genekin.contract import metrics
from genekin.contract.registry import collect_plugins, get_registry
from genekin.contract.settings import Settings, parse_settings
from genekin.data.axis_metadata import describe_exclusions
from genekin.data.dataset import Axis, Dataset, Matrix
from genekin.data.symbol_column import add_symbol_column
from genekin.data.weights import ColumnWeights, apply_column_weights
from genekin.errors import InputError, emit_warnings, format_list, format_unknown_name
from genekin.inputs.conversion import (
    as_dataset,
    convert_anndata_options,
    get_default_axis,
)
from genekin.inputs.default_axis import reject_ambiguous_axis
from genekin.inputs.input_checks import reject_distance_matrix
from genekin.inputs.loader import DataSpec
from genekin.inputs.preprocessing import apply_steps
from genekin.pipeline.config import Scope
from genekin.runtime import parallel
from genekin.runtime.arrays import Floats
from genekin.runtime.seeds import DEFAULT_SEED


def read(matrix: "str | os.PathLike[str] | Any", **options: Any) -> Dataset:
    """Read an expression matrix from a file, an array, a data frame or an AnnData.

    Parameters
    ----------
    matrix : path, list of paths, ndarray, DataFrame or AnnData
        A table with genes in rows and samples in columns, its transpose, or a long table; or a
        directory, a glob pattern or a list of per-sample count files.
    **options
        The keys of a config's `data` section: `samples` (a sample sheet, joined by name),
        `condition` and `time` (its columns for those roles), `classes`, `transpose`, and the
        reader's settings. `samples` may be a data frame, and `classes` a mapping, a series or a
        list.

    Returns
    -------
    Dataset
        The matrix, with genes in rows.

    Raises
    ------
    InputError
        If a file is unreadable or ambiguous, or if an option is invalid.

    Examples
    --------
    >>> import pandas as pd
    >>> import genekin as gk
    >>> frame = pd.DataFrame({"a": [1.5, 2.0, 0.5], "b": [3.0, 4.5, 1.0]}, ["TP53", "MYC", "FOS"])
    >>> gk.read(frame).shape
    (3, 2)
    """
    data = DataSpec.from_python(matrix, options).load(DEFAULT_SEED)
    emit_warnings(data.notes)
    return data


def simulate(
    design: str, data: Any = None, *, seed: int = DEFAULT_SEED, **settings: Any
) -> Dataset:
    """Simulate an expression matrix with known clusters.

    Parameters
    ----------
    design : str
        The name of a simulation plugin, as `genekin plugins` lists it.
    data : Dataset, DataFrame or ndarray, optional
        The template, for a design that is based on real data.
    seed : int, default 1
        The random seed.
    **settings
        The design's settings.

    Returns
    -------
    Dataset
        The simulated data, with the true clusters in `classes`.

    Raises
    ------
    InputError
        If `design` is unknown, a setting is invalid, or a required template is missing.

    Examples
    --------
    >>> import genekin as gk
    >>> len(set(gk.simulate("five_curves", noise=0.5).classes))
    5
    """
    raw_settings = {"design": design, **settings}
    if data is None:
        spec = DataSpec.parse({"simulate": raw_settings})
    else:
        spec = DataSpec.from_simulation(raw_settings, DataSpec.from_python(as_dataset(data), {}))
    return spec.load(parse_settings(Scope, {"seed": seed}).seed)


def preprocess(data: Any, *steps: str | dict[str, Any], threads: int | None = None) -> Dataset:
    """Apply preprocessing steps in order.

    Parameters
    ----------
    data : Dataset, DataFrame, ndarray or AnnData
        The matrix, with genes in rows. It is not modified.
    *steps : str or dict
        Each is a transform's name, or `{name: settings}`.
    threads : int, optional
        The maximum thread count. By default, all that the process may use.

    Returns
    -------
    Dataset
        The transformed data. Its `ledger` lists the excluded genes and samples.

    Raises
    ------
    InputError
        If a step is unknown, has an invalid setting, or cannot be applied to the data.

    Examples
    --------
    >>> import genekin as gk
    >>> gk.preprocess([[1, 2, 3], [30, 20, 10]], "standardize").values.round(6).tolist()
    [[-1.0, 0.0, 1.0], [1.0, 0.0, -1.0]]
    """
    original = as_dataset(data)
    with parallel.configure_execution(threads):
        dataset = apply_steps(original, *steps)
    emit_warnings(dataset.notes[len(original.notes) :])
    return dataset


def cluster(
    data: Any,
    algorithm: str | Any,
    *,
    k: Any = None,
    choose: str | None = None,
    axis: Axis | None = None,
    seed: int = DEFAULT_SEED,
    threads: int | None = None,
    **settings: Any,
) -> Result:
    """Cluster the genes or the samples of a matrix.

    Parameters
    ----------
    data : Dataset, DataFrame, ndarray or AnnData
        Genes in rows and samples in columns; or distances, with `metric="precomputed"`.
    algorithm : str or estimator
        A name that `genekin plugins` lists, or a scikit-learn clusterer.
    k : int, iterable of int or str, optional
        The number of clusters, or several to select from, such as `range(2, 11)` or `"2..10"`.
    choose : str, optional
        The measure that selects among several k. By default, the algorithm's own criterion or, if
        it has none, the verdict of the algorithm `auto`.
    axis : {"genes", "samples"}, optional
        The axis to cluster. By default the genes; but the samples (`obs`) of an AnnData, and of a
        `Dataset` that was read from one or from an h5ad, 10x or Matrix Market file.
    seed : int, default 1
        The same seed gives the same result at any thread count.
    threads : int, optional
        The maximum thread count. By default, all that the process may use.
    **settings
        The algorithm's settings; for an AnnData, also `layer` or `obsm`.

    Returns
    -------
    Result
        The clusters at the selected k. `Result.at` gives those at the other fitted k.

    Raises
    ------
    InputError
        If a setting is invalid, or if the algorithm cannot be fitted to the data.
    PluginError
        If the algorithm raises an unexpected exception or returns an invalid fit.

    Examples
    --------
    >>> import genekin as gk
    >>> values = [[5, 1, 0], [6, 1, 0], [0, 1, 5], [0, 2, 6]]
    >>> gk.cluster(values, "kmeans", k=2).labels.tolist()
    [1, 1, 2, 2]
    """
    scope = parse_settings(Scope, {"seed": seed, "axis": axis or get_default_axis(data)})
    if not axis:
        reject_ambiguous_axis(data)
    data, settings = convert_anndata_options(data, settings)
    raw_settings = {"algorithm": algorithm, "k": k, "choose": choose, **settings}
    analysis = Analysis.parse(raw_settings, scope.axis, scope.seed)
    with parallel.configure_execution(threads):
        if metrics.is_precomputed(analysis.metric) and _is_vector(data):
            data = kernel.Distances.from_condensed(data).to_square()
        dataset = as_dataset(data, scope.axis)
        if not metrics.is_precomputed(analysis.metric):
            reject_distance_matrix(dataset)
        fitted = fit_analysis(dataset, analysis, threads=threads)
    emit_warnings(fitted.notes)
    return Result(fitted)


def validate(
    result: Result,
    validator: str | dict[str, Any],
    *,
    table: str | None = None,
    threads: int | None = None,
    **settings: Any,
) -> pd.DataFrame:
    """Score a result at each of its fitted k.

    Parameters
    ----------
    result : Result
        The clusters to score.
    validator : str or dict
        A validator's name, or `{name: settings}`.
    table : str, optional
        The name of one of the validator's detailed tables, to return instead of the scores.
    threads : int, optional
        The maximum thread count. By default, all that the process may use.
    **settings
        The validator's settings.

    Returns
    -------
    DataFrame
        The columns `k`, `measure` and `value`; or the requested table.

    Raises
    ------
    InputError
        If `validator`, a setting or `table` is invalid, or if the validator cannot score `result`.

    Examples
    --------
    >>> import genekin as gk
    >>> result = gk.cluster(gk.simulate("five_curves"), "kmeans", k=[4, 5])
    >>> scores = gk.validate(result, "silhouette")
    >>> list(scores.columns), scores["k"].unique().tolist()
    (['k', 'measure', 'value'], [4, 5])
    """
    if not isinstance(result, Result):
        raise InputError(f"expected a result of gk.cluster, not a {type(result).__name__}")
    validation = Validation.parse({str(validator): settings} if settings else validator)
    with parallel.configure_execution(threads):
        assessment = get_fitted_analysis(result).assess_for_figures(validation)
    emit_warnings(assessment.notes)
    if table is None:
        return build_score_table(assessment.scores)
    if table not in assessment.tables:
        raise InputError(format_unknown_name("table", table, assessment.tables))
    return add_symbol_column(assessment.tables[table].copy(), result.data)


def register(*plugins: Any) -> None:
    """Register plugins from a script or a notebook, without packaging them.

    Registering a name again replaces the previously registered plugin.

    Parameters
    ----------
    *plugins : declaration or module
        Each is a declaration, such as `Algorithm("mine", fit)`, or a module with hooks.

    Raises
    ------
    InputError
        If an argument is not a valid declaration, or if an installed plugin has its name.
    """
    for plugin in plugins:
        get_registry().register(*collect_plugins(plugin) if inspect.ismodule(plugin) else [plugin])


def distances(
    x: Any,
    metric: str = metrics.DEFAULT_METRIC,
    *,
    weights: Any = None,
    threads: int | None = None,
) -> Floats:
    """Compute the distances between all pairs of rows.

    Parameters
    ----------
    x : Dataset, DataFrame, ndarray or AnnData
        The rows to compare; of an AnnData, its `obs`.
    metric : str, default "euclidean"
        A metric that `genekin plugins` lists.
    weights : sequence of float, str or bool, optional
        The column weights: one number for each column, the name of a column of the sample sheet, or
        `True` for the file's EWEIGHT row.
    threads : int, optional
        The maximum thread count. By default, all that the process may use.

    Returns
    -------
    ndarray, shape (row_count * (row_count - 1) / 2,)
        The condensed matrix, in the order of SciPy's `pdist`. An undefined distance, such as a
        constant row's correlation, is NaN.

    Raises
    ------
    InputError
        If `metric` is unknown or does not support the data, or if `weights` is invalid.

    Examples
    --------
    >>> import genekin as gk
    >>> gk.distances([[0, 0], [3, 4], [6, 8]]).tolist()
    [5.0, 10.0, 5.0]
    """
    with parallel.configure_execution(threads):
        return metrics.distances(_build_matrix(x, weights), metric).to_condensed()


def linkage(
    x: Any,
    method: kernel.Linkage = "average",
    metric: str = metrics.DEFAULT_METRIC,
    *,
    non_euclidean: bool = False,
    weights: Any = None,
    optimal_ordering: bool = False,
    threads: int | None = None,
) -> Floats:
    """Cluster rows hierarchically.

    Parameters
    ----------
    x : Dataset, DataFrame, ndarray or AnnData
        The rows, or a one-dimensional condensed distance matrix.
    method : str, default "average"
        The linkage method. Centroid linkage on a correlation compares the clusters' mean profiles.
    metric : str, default "euclidean"
        A metric that `genekin plugins` lists.
    non_euclidean : bool, default False
        Whether to allow centroid, median and Ward linkage on a non-Euclidean metric.
    weights : sequence of float, str or bool, optional
        The column weights, as in `distances`.
    optimal_ordering : bool, default False
        Whether to reorder the branches to minimize the distances between adjacent leaves.
    threads : int, optional
        The maximum thread count. By default, all that the process may use.

    Returns
    -------
    ndarray, shape (row_count - 1, 4)
        The linkage matrix, as SciPy's `linkage` returns it.

    Raises
    ------
    InputError
        If a distance is undefined, or if `method`, `metric` and `weights` are incompatible.

    Examples
    --------
    >>> import genekin as gk
    >>> gk.linkage([[0, 0], [0, 1], [0, 5]], "single").tolist()
    [[0.0, 1.0, 1.0, 2.0], [2.0, 3.0, 4.0, 3.0]]
    """
    is_condensed = _is_vector(x)
    if is_condensed and weights is not None:
        raise InputError("weights apply to rows, and not to distances. Pass them to gk.distances.")
    rule = kernel.check_linkage(method, metric, non_euclidean=non_euclidean)
    if is_condensed and rule == "eisen":
        raise InputError("centroid linkage on a correlation needs the rows, not their distances")

    def build_tree(row_distances: kernel.Distances) -> Floats:
        merges = row_distances.build_linkage(rule)
        return row_distances.order_leaves(merges) if optimal_ordering else merges

    with parallel.configure_execution(threads):
        if is_condensed:
            return build_tree(kernel.Distances.from_condensed(x))
        data = _build_matrix(x, weights)
        _reject_unusable_rows(
            data, metrics.exclude_unusable_rows(data, metrics.find_unusable_rows(data, metric))
        )
        try:
            return build_tree(metrics.distances(data, metric))
        except kernel.UndefinedDistanceError as error:
            names = " and ".join(repr(name) for name in data.rows.ids[error.rows])
            raise InputError(
                f"the {metric} distance between rows {names} is undefined. Remove one of them, "
                "or use gk.cluster, which excludes such rows."
            ) from None


class _WeightSettings(Settings):
    weights: ColumnWeights


def _build_matrix(x: Any, weights: Any) -> Matrix:
    # The matrix does not outlive the call, so it can be a read-only view of the caller's array.
    is_shareable = (
        type(x) is np.ndarray and x.ndim == 2 and x.dtype == np.float64 and x.flags.carray
    )
    dataset = Dataset.of(x.view(), copy=False) if is_shareable else as_dataset(x)
    data = dataset.orient_by_axis(get_default_axis(x))
    return (
        data
        if weights is None
        else apply_column_weights(
            data, parse_settings(_WeightSettings, {"weights": weights}).weights
        )
    )


def _is_vector(x: Any) -> bool:
    return isinstance(x, np.ndarray | pd.Series | list | tuple) and np.ndim(x[:1]) == 1


def _reject_unusable_rows(data: Matrix, usable: Matrix) -> None:
    if notes := describe_exclusions(data.rows, usable.rows, "row"):
        causes = format_list(note.removeprefix("excluded ") for note in notes)
        raise InputError(
            f"cannot build a tree with {causes}. Remove such rows, or use gk.cluster, "
            "which excludes them."
        )

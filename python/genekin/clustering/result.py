"""Defines `Result`, the public view of a fitted analysis at one k."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from genekin import kernel
from genekin.clustering.analysis import Analysis
from genekin.clustering.anndata_output import write_clustering
from genekin.clustering.fitted_analysis import FittedAnalysis, fit_analysis
from genekin.clustering.prediction import predict_clusters
from genekin.clustering.validation import Choice
from genekin.contract.fit import Fit, Layer, Verdict
from genekin.data.dataset import Axis, Dataset
from genekin.data.symbol_column import add_symbol_column
from genekin.errors import InputError, emit_warnings, format_count, format_list
from genekin.runtime import parallel
from genekin.runtime.arrays import BoolArray, Floats, IntArray, StringArray
from genekin.runtime.display import render_html
from genekin.runtime.locks import cached_property
from genekin.runtime.result_writer import get_result_writer

_MAX_PAIRWISE_ROWS = 10_000
# The plugins behind the methods `split` and `merge`.
_SPLIT_ALGORITHM, _MERGE_ALGORITHM = "split", "merge"


def _find_row_indices(ids: Iterable[str], names: StringArray) -> IntArray:
    requested_ids = [ids] if isinstance(ids, str) else [str(name) for name in ids]
    if not requested_ids:
        raise InputError("`ids` is empty. Pass at least one id.")
    indices, missing_indices = pd.Index(names).get_indexer_non_unique(
        pd.Index(requested_ids, dtype=object)
    )
    if len(missing_indices):
        missing_ids = [requested_ids[index] for index in missing_indices]
        raise InputError(f"{format_list(missing_ids)}: no such row was clustered")
    return np.asarray(indices)


class Result:
    """The clusters of one analysis at one k, as `cluster`, `auto` and `run` return them.

    Clusters are numbered 1..k, and 0 means unassigned. Arrays have one entry for each input row,
    including the excluded rows; a row is a gene or a sample, according to `axis`. The keys of
    `details`, `parameters` and `row_values` are attributes too, such as `result.wcss`.

    Users do not call the constructor.

    Examples
    --------
    >>> import genekin as gk
    >>> values = [[5, 1, 0], [6, 1, 0], [0, 1, 5], [0, 2, 6]]
    >>> result = gk.cluster(values, "kmeans", k=2)
    >>> result.labels.tolist(), result.sizes.tolist()
    ([1, 1, 2, 2], [2, 2])
    >>> list(result.assignments.columns)
    ['id', 'cluster', 'confidence', 'nearest']
    """

    def __init__(
        self,
        fitted: FittedAnalysis,
        k: int | None = None,
        related: "Mapping[str, Result] | None" = None,
    ) -> None:
        self._fitted = fitted
        self._k = k
        self._related = dict(related or {})

    @property
    def k(self) -> int:
        """The number of clusters. If several were fitted, it is selected on first access."""
        return self._fitted.choice.k if self._k is None else self._k

    @property
    def ks(self) -> list[int]:
        """All fitted values of k, in ascending order."""
        return list(self._fitted.fits)

    @property
    def choice(self) -> Choice:
        """The selected `k`, the `reason` for it, and the deciding measure's `values` by k."""
        return self._fitted.choice

    def at(self, k: int) -> "Result":
        """Return the same analysis at another fitted k, without refitting.

        Parameters
        ----------
        k : int
            One of `ks`.

        Returns
        -------
        Result
            The clusters at `k`.

        Raises
        ------
        InputError
            If `k` was not fitted.

        Examples
        --------
        >>> import genekin as gk
        >>> result = gk.cluster(gk.simulate("five_curves"), "kmeans", k=range(2, 7))
        >>> len(result.at(3).sizes)
        3
        """
        if k not in self._fitted.fits:
            raise InputError(
                f"k = {k} was not fitted. This result has k = {format_list(self.ks, 20)}."
            )
        return Result(self._fitted, int(k), self._related)

    @property
    def verdict(self) -> Verdict | None:
        """Whether the data contain clusters, from a method such as `auto`; otherwise None."""
        return next((fit.verdict for fit in self._fitted.fits.values() if fit.verdict), None)

    def split(self, cluster: int, into: int | None = None, by: Any = "auto") -> "Result":
        """Split one cluster into several.

        Parameters
        ----------
        cluster : int
            The cluster to split, from 1 to `k`.
        into : int, optional
            The number of parts. By default, `by` determines it.
        by : str or mapping, default "auto"
            An algorithm's name, or an analysis as in a config.

        Returns
        -------
        Result
            A new result, with all clusters renumbered.

        Raises
        ------
        InputError
            If an argument is invalid, or if this result has overlapping layers.
        """
        return self._derive_result(
            {"algorithm": _SPLIT_ALGORITHM, "cluster": cluster, "into": into, "by": by}
        )

    def merge(self, *clusters: Any) -> "Result":
        """Merge clusters.

        Parameters
        ----------
        *clusters : int or sequence of int
            The clusters to merge into one; or several lists, each of which is merged into one.

        Returns
        -------
        Result
            A new result, with all clusters renumbered.

        Raises
        ------
        InputError
            If a cluster does not exist, or if this result has overlapping layers.

        Examples
        --------
        >>> import genekin as gk
        >>> gk.cluster(gk.simulate("five_curves"), "kmeans", k=5).merge(1, 2).k
        4
        """
        groups = clusters if any(map(np.ndim, clusters)) else [clusters]
        return self._derive_result(
            {"algorithm": _MERGE_ALGORITHM, "clusters": [np.ravel(g).tolist() for g in groups]}
        )

    def _derive_result(self, raw_analysis: Mapping[str, Any]) -> "Result":
        parent = self._fitted
        analysis = Analysis.parse({**raw_analysis, "of": self.algorithm}, parent.axis, parent.seed)
        with parallel.configure_execution(parent.threads):
            fitted = fit_analysis(
                parent.dataset, analysis, parent=(parent, self.k), threads=parent.threads
            )
        emit_warnings(note for note in fitted.notes if note not in parent.notes)
        return Result(fitted)

    @property
    def algorithm(self) -> str:
        """The algorithm's name."""
        return str(self._fitted.settings["algorithm"])

    @property
    def settings(self) -> dict[str, Any]:
        """The analysis in config form, with all defaults."""
        return dict(self._fitted.settings)

    @property
    def axis(self) -> Axis:
        """The clustered axis: "genes" or "samples"."""
        return self._fitted.axis

    @property
    def data(self) -> Dataset:
        """The preprocessed dataset, with genes in rows."""
        return self._fitted.dataset

    @property
    def notes(self) -> list[str]:
        """The warnings from the fit and, in a run, from its validators."""
        return list(self._fitted.notes)

    @property
    def decisions(self) -> list[str]:
        """From `gk.auto`: each preprocessing decision, with its reason."""
        return list(self._fitted.decisions)

    @property
    def related(self) -> "dict[str, Result]":
        """From `gk.auto`: its further analyses by name, such as `condition_response`."""
        return dict(self._related)

    @property
    def ids(self) -> StringArray:
        """The id of each input row."""
        return self._fitted.matrix.rows.input_ids

    @cached_property
    def labels(self) -> IntArray:
        """The cluster of each input row, from 1 to `k`; 0 for an unassigned or excluded row."""
        return self._fitted.matrix.rows.expand_to_input(self._fit.labels + 1, 0)

    @property
    def reasons(self) -> StringArray:
        """The exclusion reason of each input row; empty for a retained row."""
        return self._fitted.matrix.rows.reasons

    @property
    def used(self) -> BoolArray:
        """The mask of the input rows that were passed to the method: the leaves of `tree`."""
        rows = self._fitted.matrix.rows
        return np.isin(np.arange(rows.size), rows.retained_indices)

    @property
    def share_clustered(self) -> float:
        """The fraction of the input rows that are in a cluster."""
        return float(np.mean(self.labels > 0))

    @property
    def sizes(self) -> IntArray:
        """The sizes of clusters 1..k."""
        return np.bincount(self._fit.labels + 1, minlength=(self._fit.k or 0) + 1)[1:]

    @property
    def profiles(self) -> pd.DataFrame:
        """Clusters x columns: each cluster's mean of the clustered values."""
        matrix, cluster_count = self._fitted.matrix, len(self.sizes)
        means = matrix.compute_cluster_means(self._fit.labels, cluster_count)
        index = pd.RangeIndex(1, cluster_count + 1, name="cluster")
        return pd.DataFrame(means, index=index, columns=matrix.columns.ids)

    @property
    def assignments(self) -> pd.DataFrame:
        """A table of `id`, `cluster`, `confidence` (0 to 1) and `nearest` (the best other cluster).

        For a gene that a filter excluded, `nearest` is the cluster with the nearest mean profile.
        If the input has gene symbols, the table also has the column `symbol`.
        """
        rows, (confidence, nearest) = self._fitted.matrix.rows, self._fitted.confidence_by_k[self.k]
        nearest = np.maximum(
            rows.expand_to_input(nearest.astype(np.int64), -1),
            self._fitted.filtered_nearest[self.k],
        )
        table = pd.DataFrame(
            {
                "id": self.ids,
                "cluster": self.labels,
                "confidence": rows.expand_to_input(confidence, np.nan),
                "nearest": nearest + 1,
            }
        )
        return add_symbol_column(table, self.data)

    @property
    def memberships(self) -> Floats | None:
        """Rows x clusters from a soft method, with zeros for an excluded row; otherwise None."""
        memberships = self._fit.memberships
        return (
            None
            if memberships is None
            else self._fitted.matrix.rows.expand_to_input(memberships, 0)
        )

    @property
    def uncertainty(self) -> Floats:
        """1 minus each row's confidence; NaN for an unassigned row."""
        return self._fitted.matrix.rows.expand_to_input(
            1 - self._fitted.confidence_by_k[self.k].confidence, np.nan
        )

    @property
    def draws(self) -> IntArray | None:
        """Draws x rows from a sampler, or else None. Labels are not comparable between draws."""
        if (posterior := self._fit.posterior) is None:
            return None
        return self._fitted.matrix.rows.expand_to_input(posterior.T.astype(np.int32) + 1, 0).T

    def pairwise(self, ids: Iterable[str] | None = None) -> pd.DataFrame:
        """Return the fraction of a sampler's draws in which each pair of rows co-clusters.

        For `consensus_clustering`, this is the consensus matrix.

        Parameters
        ----------
        ids : iterable of str, optional
            The rows to include, at most 10,000. By default, all clustered rows.

        Returns
        -------
        DataFrame
            A symmetric matrix, indexed by id on both axes.

        Raises
        ------
        InputError
            If the method has no draws, an id was not clustered, or there are too many rows.
        """
        if (posterior := self._fit.posterior) is None:
            raise InputError(f"{self.algorithm} draws no partitions. Use a sampler, such as imm.")
        names = self._fitted.matrix.rows.ids
        rows = np.arange(len(names)) if ids is None else _find_row_indices(ids, names)
        if len(rows) > _MAX_PAIRWISE_ROWS:
            raise InputError(
                f"pairwise() supports at most {_MAX_PAIRWISE_ROWS:,} rows, got {len(rows):,}. "
                "Pass a subset in `ids`."
            )
        with parallel.configure_execution(self._fitted.threads):
            fractions = kernel.Draws(posterior).pairwise(rows)
        return pd.DataFrame(fractions, pd.Index(names[rows], name="id"), names[rows], copy=False)

    @property
    def parameters(self) -> dict[str, Floats]:
        """The fitted model's arrays by name. The first axis of each is the cluster."""
        return dict(self._fit.parameters)

    @property
    def row_values(self) -> dict[str, Floats]:
        """The method's per-row arrays by name, with NaN for an excluded row."""
        rows = self._fitted.matrix.rows
        return {
            name: rows.expand_to_input(values, np.nan)
            for name, values in self._fit.row_values.items()
        }

    def predict(self, data: Any) -> "Result":
        """Assign new rows to the clusters of the fitted model.

        Parameters
        ----------
        data : Dataset, DataFrame, ndarray or AnnData
            The new data, oriented and preprocessed like the clustered data. Columns are matched by
            name or, without names, by index.

        Returns
        -------
        Result
            The new rows' assignments, with this result's cluster numbers.

        Raises
        ------
        InputError
            If the algorithm cannot predict, or if the columns or the preprocessing steps differ.

        Examples
        --------
        >>> import genekin as gk
        >>> result = gk.cluster([[5, 1, 0], [6, 1, 0], [0, 1, 5], [0, 2, 6]], "kmeans", k=2)
        >>> result.predict([[0, 1, 7], [4, 0, 0]]).labels.tolist()
        [2, 1]
        """
        return Result(predict_clusters(self._fitted, self.k, data))

    def save(
        self, path: "str | os.PathLike[str]", *, name: str | None = None, report: bool = True
    ) -> Any:
        """Write a result directory, which `gk.load` opens.

        It has every fitted k with this one selected, the `related` analyses, and the scores and
        tables that `gk.validate` has computed.

        Parameters
        ----------
        path : path
            The result directory. A different result in it is kept, as by `gk.run`.
        name : str, optional
            The analysis's name in the directory. By default, the algorithm's name.
        report : bool, default True
            Whether to write the report, its figures and the workbook, besides the tables.

        Returns
        -------
        Run
            The contents of the directory.

        Raises
        ------
        InputError
            If `name` is invalid, or if a file that genekin did not write would be overwritten.

        Examples
        --------
        >>> import tempfile
        >>> import genekin as gk
        >>> result = gk.cluster(gk.simulate("five_curves"), "kmeans", k=5)
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     gk.load(result.save(directory, report=False).path)["kmeans"].k
        5
        """
        return get_result_writer()(self, path, name, report)

    def write_to(self, adata: Any, key: str = "genekin") -> None:
        """Write the clusters into an AnnData, matching rows by name.

        Clusters of samples go to `obs`, and clusters of genes to `var`. For samples, the markers,
        and after `pca` the components, the variable genes and the neighbor graph, are written
        under scanpy's names. If one of those holds the user's own data, it is kept, and the new
        entry's name starts with `key`. docs/python.md lists the entries.

        Parameters
        ----------
        adata : AnnData
            The object to modify. A row that this result lacks or excluded gets the cluster "0".
        key : str, default "genekin"
            The name of the cluster column, and the prefix of `KEY_confidence` and the like.

        Raises
        ------
        InputError
            If `adata` is not an AnnData, or if its names do not match `ids`.

        Warns
        -----
        GenekinWarning
            If an entry that `write_to` did not write is kept, or is replaced because of `key`.
        """
        write_clustering(adata, key, self._fitted, self.k)

    @property
    def tree(self) -> Floats | None:
        """The linkage matrix of the `used` rows, in SciPy's format; None if there is no tree."""
        return None if self._fit.tree is None else np.array(self._fit.tree)

    @property
    def column_tree(self) -> Floats | None:
        """The linkage matrix of the other axis of `data`; None if that was not clustered."""
        return None if self._fit.column_tree is None else np.array(self._fit.column_tree)

    @property
    def layers(self) -> list[Layer]:
        """From an overlapping method: each layer's `rows` and `columns`, as input indices."""
        rows, columns = (
            self._fitted.matrix.rows.retained_indices,
            self._fitted.matrix.columns.retained_indices,
        )
        return [Layer(rows[layer.rows], columns[layer.columns]) for layer in self._fit.layers]

    @property
    def sample_labels(self) -> IntArray | None:
        """The cluster of each sample; None if the method did not cluster samples."""
        return self.labels if self.axis == "samples" else self._column_labels

    @property
    def gene_labels(self) -> IntArray | None:
        """The cluster of each gene; None if the method did not cluster genes."""
        return self.labels if self.axis == "genes" else self._column_labels

    @property
    def _column_labels(self) -> IntArray | None:
        labels = self._fit.column_labels
        return (
            None if labels is None else self._fitted.matrix.columns.expand_to_input(labels + 1, 0)
        )

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        """The method's tables by name and, in a run, those of the validators."""
        tables = {**self._fit.tables, **self._fitted.tables}
        return {name: add_symbol_column(table.copy(), self.data) for name, table in tables.items()}

    @property
    def details(self) -> dict[str, Any]:
        """The method's scores and other scalar outputs by name, such as `wcss`."""
        return {**self._fit.scores, **self._fit.details}

    @property
    def _fit(self) -> Fit:
        return self._fitted.fits[self.k]

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_") and not hasattr(Result, name):
            attributes = self.row_values | self.parameters | self.details
            if name in attributes:
                return attributes[name]
        return object.__getattribute__(self, name)

    def _repr_html_(self) -> str:
        return render_html({self.algorithm: self})

    def __repr__(self) -> str:
        rows = (
            f"{int((self.labels > 0).sum()):,} of {format_count(len(self.labels), self.axis[:-1])}"
        )
        groups = format_count(self.k, "layer" if self._fit.layers else "cluster")
        verdict_text = f". {self.verdict.summary}" if self.verdict else ""
        return f"<Result: {self.algorithm} put {rows} in {groups}{verdict_text}>"


def get_fitted_analysis(result: Result) -> FittedAnalysis:
    """Return the fits behind `result`. It is the framework's only access to its internals."""
    return result._fitted


def get_fit(result: Result) -> Fit:
    """Return the fit at the k of `result`."""
    return get_fitted_analysis(result).fits[result.k]

"""Wraps any genekin algorithm as a scikit-learn estimator. Only this module needs scikit-learn."""

from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.utils import check_random_state
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, validate_data

from genekin.api import cluster
from genekin.clustering.result import Result
from genekin.contract.declarations import Algorithm
from genekin.contract.metrics import is_precomputed
from genekin.contract.registry import get_registry
from genekin.errors import InputError
from genekin.runtime.arrays import Floats, IntArray
from genekin.runtime.parallel import get_thread_count
from genekin.runtime.seeds import DEFAULT_SEED

_MAX_DEFAULT_K = 10


class Clusterer(ClusterMixin, BaseEstimator):  # type: ignore[misc]
    """A scikit-learn estimator that clusters the rows of X with a genekin algorithm.

    Parameters
    ----------
    algorithm : str, default "kmeans"
        A name that `genekin plugins` lists.
    n_clusters : int or iterable of int, optional
        The number of clusters, or several to select from. By default the algorithm determines it
        or, if it cannot, genekin selects from 2 to 10.
    choose : str, optional
        The measure that selects among several values of `n_clusters`.
    random_state : int, RandomState or None, default 1
        The seed. `None` draws one from numpy's global generator.
    n_jobs : int, optional
        The thread count: `None` and -1 use all, -2 all but one. It does not affect the result.
    **settings
        The algorithm's settings. They are estimator parameters too, so a grid search can set them.

    Attributes
    ----------
    labels_ : ndarray of int, shape (n_samples,)
        Each row's cluster, counted from 0, or -1 for an unassigned row.
    n_clusters_ : int
        The number of clusters.
    memberships_ : ndarray of shape (n_samples, n_clusters) or None
        The memberships, from a soft method.
    result_ : Result
        The result, for `gk.validate` and `gk.plot`. Its clusters count from 1.

    Examples
    --------
    >>> from genekin.estimators import Clusterer
    >>> Clusterer("kmeans", 2).fit_predict([[5, 0], [6, 0], [0, 5], [0, 6]]).tolist()
    [0, 0, 1, 1]
    """

    def __init__(
        self,
        algorithm: str = "kmeans",
        n_clusters: Any = None,
        *,
        choose: str | None = None,
        random_state: Any = DEFAULT_SEED,
        n_jobs: int | None = None,
        **settings: Any,
    ) -> None:
        self.algorithm, self.n_clusters, self.choose = algorithm, n_clusters, choose
        self.random_state, self.n_jobs = random_state, n_jobs
        # scikit-learn allows a constructor no public attribute that its signature lacks.
        self._initial_settings = settings

    def __getattr__(self, name: str) -> Any:
        if name in vars(self).get("_initial_settings", ()):
            return self._initial_settings[name]
        return super().__getattribute__(name)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the estimator's parameters, including the algorithm's settings.

        Parameters
        ----------
        deep : bool, default True
            Whether to include the parameters of nested estimators.

        Returns
        -------
        dict
            The values by name.
        """
        return dict(super().get_params(deep)) | self._settings

    def set_params(self, **params: Any) -> Self:
        """Set parameters. `fit` validates their names, which depend on the algorithm.

        Parameters
        ----------
        **params
            Estimator parameters and algorithm settings.

        Returns
        -------
        Clusterer
            This estimator.
        """
        self.__dict__.update(params)
        return self

    @property
    def _settings(self) -> dict[str, Any]:
        parameter_names = self._get_param_names()
        setting_names = (
            name
            for name in vars(self)
            if name not in parameter_names and "_" not in (name[0], name[-1])
        )
        return self._initial_settings | {name: getattr(self, name) for name in setting_names}

    @property
    def _plugin(self) -> Algorithm:
        return get_registry().get(Algorithm, self.algorithm)

    def _has_capability(self, capability: str) -> bool:
        try:
            return bool(getattr(self._plugin, capability))
        except InputError:
            return False

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self._has_capability("missing")
        tags.input_tags.pairwise = is_precomputed(self._settings.get("metric"))
        tags.input_tags.sparse = True
        return tags

    def fit(self, X: Any, y: object = None) -> Self:
        """Cluster the rows of `X`.

        Parameters
        ----------
        X : array-like or sparse matrix, shape (n_samples, n_features)
            The rows; or a square distance matrix, with `metric="precomputed"`.
        y : object, optional
            Ignored.

        Returns
        -------
        Clusterer
            This estimator, fitted.

        Raises
        ------
        ValueError
            If `X` or a parameter is invalid.
        """
        plugin, settings, k = self._plugin, self._settings, self.n_clusters
        for genekin_name, sklearn_name in (
            ("k", "n_clusters"),
            ("seed", "random_state"),
            ("threads", "n_jobs"),
        ):
            if genekin_name in settings:
                raise InputError(f"{genekin_name}: an estimator calls this `{sklearn_name}`")
        rows = self._validate_rows(X, reset=True)
        lacks_k = (
            plugin.k_policy.requires_k
            and settings.get(plugin.k_policy.alternative_setting or "") is None
        )
        if k is None and lacks_k:
            k = range(2, min(_MAX_DEFAULT_K, rows.shape[0] - 1) + 1) or 1
        seed = self.random_state
        if not isinstance(seed, Integral):
            seed = check_random_state(seed).randint(2**31)
        threads = self.n_jobs
        if isinstance(self.n_jobs, Integral) and self.n_jobs < 0:  # joblib's convention
            threads = max(1, get_thread_count() + 1 + int(self.n_jobs))
        # A data frame keeps its labels, which the figures and settings such as `times` use.
        data = (
            X.astype(float) if hasattr(self, "feature_names_in_") and hasattr(X, "iloc") else rows
        )
        try:
            self.result_ = cluster(
                data, plugin.name, k=k, choose=self.choose, seed=seed, threads=threads, **settings
            )
        except InputError as error:
            shape = f"n_samples = {rows.shape[0]}, n_features = {rows.shape[1]}"
            raise InputError(f"{error} (X has {shape})") from None
        self.labels_, self.n_clusters_ = self.result_.labels - 1, self.result_.k
        self.memberships_ = self.result_.memberships
        return self

    def _validate_rows(self, X: Any, *, reset: bool) -> Any:
        finite_policy = "allow-nan" if self._has_capability("missing") else True
        return validate_data(
            self,
            X,
            reset=reset,
            dtype=np.float64,
            accept_sparse="csr",
            ensure_all_finite=finite_policy,
        )

    def _predict_result(self, X: Any) -> Result:
        check_is_fitted(self)
        return self.result_.predict(self._validate_rows(X, reset=False))

    @available_if(lambda self: self._has_capability("predict"))  # type: ignore[untyped-decorator]
    def predict(self, X: Any) -> IntArray:
        """Assign new rows to the fitted clusters, if the algorithm supports prediction.

        Parameters
        ----------
        X : array-like or sparse matrix, shape (n_samples, n_features)
            The new rows.

        Returns
        -------
        ndarray of int, shape (n_samples,)
            Each row's cluster, counted from 0, or -1 for an unassigned row.

        Raises
        ------
        ValueError
            If the estimator is not fitted, or if `X` has different features.
        """
        return self._predict_result(X).labels - 1

    @available_if(lambda self: self._has_capability("predict") and self._has_capability("soft"))  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Floats:
        """Return the memberships of new rows, if the algorithm is soft and supports prediction.

        Parameters
        ----------
        X : array-like or sparse matrix, shape (n_samples, n_features)
            The new rows.

        Returns
        -------
        ndarray, shape (n_samples, n_clusters)
            Each row's membership in each cluster.

        Raises
        ------
        ValueError
            If the estimator is not fitted, or if `X` has different features.
        """
        return np.array(self._predict_result(X).memberships)

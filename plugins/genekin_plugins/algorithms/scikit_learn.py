"""Wrap a scikit-learn clusterer, named in `sklearn.cluster` or passed from Python as an object."""

import inspect
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Self

import numpy as np
from pydantic import field_serializer, field_validator, model_validator

from genekin.plugin import (
    Algorithm,
    Fit,
    InputError,
    Matrix,
    Settings,
    format_unknown_name,
    never_kept,
)

_LITERALS = {"true": True, "false": False, "none": None}
_K_PARAMETERS = ("n_clusters", "n_components")


def _list_clusterers() -> dict[str, Any]:
    """Return the allowed clusterers by name, so that a config cannot import anything else."""
    try:
        from sklearn import base, cluster
    except ImportError:
        raise InputError("this needs scikit-learn: pip install scikit-learn") from None
    candidates = (getattr(cluster, name) for name in cluster.__all__)
    return {
        candidate.__name__: candidate
        for candidate in candidates
        if inspect.isclass(candidate)
        and issubclass(candidate, base.ClusterMixin)
        and hasattr(candidate, "fit_predict")
        and candidate is not cluster.FeatureAgglomeration
    }


def _parse_value(value: object) -> object:
    """Convert a config's strings to numbers, booleans and None, recursively."""
    if isinstance(value, list | tuple):
        return [_parse_value(item) for item in value]
    if isinstance(value, Mapping):
        return {key: _parse_value(item) for key, item in value.items()}
    if isinstance(value, str):
        for kind in int, float:
            with suppress(ValueError):
                return kind(value)
        return _LITERALS.get(value.casefold(), str(value))
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


class ScikitLearn(Settings):
    estimator: str | Any
    """A class of `sklearn.cluster`, such as `DBSCAN`. From Python, also any clusterer."""
    params: dict[str, Any] = {}  # noqa: RUF012
    """The estimator's parameters. `k` sets `n_clusters`, and the seed sets `random_state` unless it
    is set here."""

    @field_validator("estimator")
    @classmethod
    def _check_estimator(cls, estimator: object) -> object:
        if isinstance(estimator, str):
            names = {name.casefold(): name for name in _list_clusterers()}
            if name := names.get(estimator.casefold().removeprefix("sklearn.cluster.")):
                return name
            raise ValueError(format_unknown_name("clusterer", estimator, names.values()))
        if inspect.isclass(estimator) or not hasattr(estimator, "fit_predict"):
            raise ValueError(f"expected a name, or an object with fit_predict, not {estimator!r}")
        return estimator

    @model_validator(mode="after")
    def _check_params(self) -> Self:
        known_params = self.create_estimator().get_params()
        if unknown_names := [name for name in self.params if name not in known_params]:
            raise ValueError(format_unknown_name("parameter", unknown_names[0], known_params))
        if self.params.get("memory") is not None:
            raise ValueError(
                "`memory` names a directory of pickles, which can run code. Remove it."
            )
        return self

    @field_serializer("estimator", when_used="json")
    def _serialize_estimator(self, estimator: object) -> str:
        return estimator if isinstance(estimator, str) else f"<{' '.join(repr(estimator).split())}>"

    def create_estimator(self) -> Any:
        from sklearn.base import clone

        estimator = self.estimator
        return _list_clusterers()[estimator]() if isinstance(estimator, str) else clone(estimator)


def adopt_estimator(estimator: Any) -> Mapping[str, Any] | None:
    """Return settings for `estimator`, by name where possible so that a config can rerun it."""
    if not (hasattr(estimator, "fit_predict") and hasattr(estimator, "get_params")):
        return None
    if type(estimator) in _list_clusterers().values():
        defaults = type(estimator)().get_params(deep=False)
        params = {
            n: v
            for n, v in estimator.get_params(deep=False).items()
            if repr(v) != repr(defaults[n])
        }
        if "memory" not in params and all(
            isinstance(v, str | float | int | None) for v in params.values()
        ):
            return {"estimator": type(estimator).__name__, "params": params}
    return {"estimator": estimator}


def fit(data: Matrix, settings: ScikitLearn, k: int | None, rng: np.random.Generator) -> Fit:
    from threadpoolctl import threadpool_limits

    if not isinstance(settings.estimator, str):
        never_kept()
    estimator = settings.create_estimator().set_params(
        **{n: _parse_value(v) for n, v in settings.params.items()}
    )
    name, params = type(estimator).__name__, estimator.get_params()
    unseeded = (n for n, v in params.items() if n.endswith("random_state") and v is None)
    estimator.set_params(**dict.fromkeys(unseeded, int(rng.integers(2**31))))
    if k is not None:
        # In a pipeline, the last step clusters.
        prefix = f"{estimator.steps[-1][0]}__" if hasattr(estimator, "steps") else ""
        if not (
            k_parameters := [
                prefix + parameter for parameter in _K_PARAMETERS if prefix + parameter in params
            ]
        ):
            raise InputError(f"{name} finds the number of clusters itself. Remove `k`.")
        estimator.set_params(**{k_parameters[0]: k})
    try:
        # OpenMP reductions would otherwise depend on the number of cores.
        with threadpool_limits(1, "openmp"):
            raw_labels = np.asarray(estimator.fit_predict(data.values.copy()))
    except ValueError as error:
        raise InputError(f"{name}: {error}") from None
    labels = np.full(len(raw_labels), -1)
    used_labels, labels[raw_labels >= 0] = np.unique(
        raw_labels[raw_labels >= 0], return_inverse=True
    )
    if isinstance(settings.estimator, str) or not hasattr(estimator, "predict_proba"):
        return Fit(labels)
    # A mixture's component that gets no row is not a cluster.
    memberships = np.asarray(estimator.predict_proba(data.values))
    if 0 < len(used_labels) < memberships.shape[1]:
        memberships = memberships[:, used_labels]
        memberships = memberships / memberships.sum(axis=1, keepdims=True).clip(min=1e-300)
    return Fit(labels, memberships=memberships, k=len(used_labels) or None)


PLUGIN = Algorithm(
    "sklearn",
    fit,
    ScikitLearn,
    k="optional",
    adopts=adopt_estimator,
    title="a clusterer of scikit-learn",
    summary="Any clusterer of scikit-learn, such as DBSCAN, HDBSCAN or SpectralClustering.",
    cite=["Pedregosa et al. 2011, Journal of Machine Learning Research 12:2825"],
)

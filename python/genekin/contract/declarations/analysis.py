"""Declares the plugins that cluster rows, measure distances and score results."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar, Literal, Self

import numpy as np

from genekin.contract.declarations.base import (
    ClusterDescriptions,
    DrawFunction,
    ExclusionMasks,
    Measure,
    Plugin,
    Tables,
)
from genekin.contract.fit import Assessment, Fit, NoFit
from genekin.contract.k_policy import KPolicy
from genekin.contract.settings import Settings
from genekin.contract.study import Study
from genekin.data.matrix import Axis, Matrix
from genekin.kernel import Distances
from genekin.runtime.arrays import Floats
from genekin.runtime.locks import cached_property
from genekin.runtime.memory import Need


@dataclass(frozen=True, eq=False)
class Algorithm(Plugin):
    """Declares a method that clusters the rows of a matrix.

    If its settings have a field `metric`, the framework excludes the rows for which that metric is
    undefined. The keyword-only options are documented at their fields.

    Parameters
    ----------
    name : str
        The value of `algorithm` in a config.
    fit : callable
        `fit(data, settings, k, rng) -> Fit`.
    settings : subclass of Settings, optional
        By default, the algorithm has no settings.

    Examples
    --------
    >>> from genekin.plugin import Algorithm, Fit
    >>> def fit_peaks(data, settings, k, rng):
    ...     return Fit(data.values.argmax(axis=1) * k // data.shape[1])
    >>> Algorithm("peak", fit_peaks, summary="Groups rows by their peak.").k
    'required'
    """

    kind: ClassVar[str] = "algorithm"
    fit: Callable[..., Fit | NoFit | Sequence[Fit | NoFit]]
    """Clusters a `Matrix`, drawing only from `rng`. It returns `NoFit` for an infeasible k."""
    settings: type[Settings] = Settings
    """The model that validates the user's settings."""
    _: KW_ONLY
    k: Literal["required", "optional", "never"] = "required"
    """Whether the user gives k. Without one, `fit` receives `None` and determines it."""
    instead_of_k: str | None = None
    """The name of a setting, such as a threshold, that can replace a required k."""
    every_k: bool = False
    """Whether `fit(data, settings, ks, rng_for)` returns a fit for each k. `rng_for(k)` is the
    generator of that k."""
    each_k_alone: bool = False
    """With `every_k`: whether the fit at one k is independent of the other requested k, so that a
    rerun requests only those that are not cached."""
    explores: bool = False
    """With `every_k`: whether `ks=[None]` returns fits at several k, the selected one first. Refits
    then request those k."""
    sort_rows: bool = False
    """Whether `fit` receives the rows in a canonical order, so that random draws and ties ignore
    the input order. The framework maps the fit back, including its tables' column `row`."""
    follows: bool = False
    """Whether it derives from the parent analysis that its setting `of` names. The parent's labels
    are `data.rows.get("earlier")`. It cannot be refitted."""
    default_k: Sequence[int] = ()
    """The values of k to fit if the user gives none."""
    missing: bool = False
    """Whether it accepts missing values (NaN)."""
    sparse: bool = False
    """Whether it accepts sparse data, in `data.sparse`. Otherwise they are densified first."""
    replicates: bool = False
    """Whether it requires the standard deviations of merged replicates, `data.cells["spread"]`."""
    soft: bool = False
    """Whether its fits and predictions have `memberships`."""
    overlapping: bool = False
    """Whether it returns `layers` instead of a partition."""
    weighted: bool = False
    """Whether its setting `weights`, a `ColumnWeights`, applies in `distances` and validators."""
    unusable: Callable[[Matrix, Any], ExclusionMasks] | None = None
    """`unusable(data, settings)` returns masks of further rows to exclude, by reason."""
    check: Callable[[Matrix, Any], object] | None = None
    """`check(data, settings)` raises an `InputError` for unsuitable data, before any fit starts."""
    memory: Callable[[Matrix, Any, Sequence[int]], Need] | None = None
    """`memory(data, settings, ks)` estimates its memory, if that exceeds a few copies of the
    matrix. An analysis that exceeds the available memory is rejected before any fit starts."""
    finish: Callable[[Matrix, Any, Sequence[Fit]], Sequence[Fit]] | None = None
    """`finish(data, settings, fits)` adds what refits do not need, such as a leaf order."""
    measures: Sequence[Measure] = ()
    """The keys of `Fit.scores` that can select k. The first is the default criterion."""
    criterion: str | None = None
    """The name of a setting that selects among `measures`. A `choose` that names one sets it."""
    predict: Callable[..., Fit] | None = None
    """`predict(data, settings, fit)` assigns new rows, with the same columns, to the clusters of
    `fit`, which may have been loaded from disk."""
    needs_training_data: bool = False
    """Whether `predict` receives a fourth argument: the `Matrix` of the rows of `fit.labels`."""
    adopts: Callable[[Any], Mapping[str, Any] | None] | None = None
    """`adopts(object)` returns the settings that represent an object that a Python user passes
    instead of an algorithm's name, or `None` if it does not support the object."""
    figures: Mapping[str, DrawFunction] = field(default_factory=dict)
    """Functions `draw(tables, figure)`, by figure name."""
    describe: Callable[[Tables], ClusterDescriptions] | None = None
    """`describe(tables)` returns entries for the report's cluster summaries."""
    diagnostic_tables: Sequence[str] = ()
    """The names of its tables that only serve to check the fit. The workbook omits them."""

    @cached_property
    def k_policy(self) -> KPolicy:
        """How k is determined, derived from the options above. Registration validates it."""
        return KPolicy.derive(
            self.k,
            self.default_k,
            self.instead_of_k,
            every_k=self.every_k,
            each_k_alone=self.each_k_alone,
            explores=self.explores,
        )


@dataclass(frozen=True, eq=False)
class Metric(Plugin):
    """Declares a distance between rows.

    The keyword-only options are documented at their fields.

    Parameters
    ----------
    name : str
        The value of `metric` in a config.
    distances : callable
        `distances(data) -> kernel.Distances or ndarray`.

    Examples
    --------
    >>> from scipy.spatial.distance import pdist
    >>> from genekin.plugin import Metric
    >>> Metric("chebyshev", lambda data: pdist(data.values, "chebyshev")).missing
    False
    """

    kind: ClassVar[str] = "metric"
    distances: Callable[[Matrix], Distances | Floats]
    """Returns all pairwise distances of the rows, as a `Distances` or a condensed matrix."""
    _: KW_ONLY
    missing: bool = False
    """Whether it accepts missing values (NaN)."""
    replicates: bool = False
    """Whether it requires the standard deviations of merged replicates, `data.cells["spread"]`."""
    lazy: bool = False
    """Whether it returns a `Distances` that stores no matrix, so memory estimates count none."""
    correlation: bool = False
    """Whether it is 1 - r, so that a threshold can be given as the correlation r."""
    weighted: bool = False
    """Whether it applies `data.columns.get("weight")`, if that is set."""
    precomputed: bool = False
    """Whether the input matrix already holds the distances. Validators and figures that require
    profiles are then rejected or omitted."""
    unusable: Callable[[Matrix], ExclusionMasks] | None = None
    """`unusable(data)` returns masks of the rows for which it is undefined, by reason."""
    cautions: Callable[[Matrix], Sequence[str]] | None = None
    """`cautions(data)` returns warnings about its use on these data."""

    @classmethod
    def of_pairs(
        cls, name: str, distance: Callable[[Floats, Floats], float], **options: Any
    ) -> Self:
        """Declare a metric from a function of two rows.

        Parameters
        ----------
        name : str
            The value of `metric` in a config.
        distance : callable
            Called for each pair of rows, which is practical up to about 2,000 rows.
        **options
            Any keyword-only fields of `Metric`.

        Returns
        -------
        Metric

        Examples
        --------
        >>> from genekin.plugin import Dataset, Metric
        >>> metric = Metric.of_pairs("largest", lambda a, b: abs(a - b).max())
        >>> metric.distances(Dataset.of([[0, 1], [3, 2]]))
        array([3.])
        """

        def compute_distances(data: Matrix) -> Floats:
            rows, pair_count = list(data.values), math.comb(len(data.values), 2)
            return np.fromiter(
                itertools.starmap(distance, itertools.combinations(rows, 2)), float, pair_count
            )

        return cls(name, compute_distances, **options)


@dataclass(frozen=True, eq=False)
class Validator(Plugin):
    """Declares a method that scores a result at each of its k.

    The keyword-only options are documented at their fields.

    Parameters
    ----------
    name : str
        The name under `validate` in a config.
    assess : callable
        `assess(study, settings) -> Assessment`.
    settings : subclass of Settings, optional
        By default, the validator has no settings.

    Examples
    --------
    >>> from genekin.plugin import Assessment, Measure, Validator
    >>> def assess_coverage(study, settings):
    ...     fits = study.fits.items()
    ...     return Assessment({k: {"coverage": (fit.labels >= 0).mean()} for k, fit in fits})
    >>> Validator("coverage", assess_coverage, measures=[Measure("coverage", "highest")]).kind
    'validator'
    """

    kind: ClassVar[str] = "validator"
    assess: Callable[[Study, Any], Assessment]
    """Scores the fits of a `Study`."""
    settings: type[Settings] = Settings
    """The model that validates the user's settings."""
    _: KW_ONLY
    measures: Sequence[Measure] = ()
    """The scores that can select k."""
    classes: bool = False
    """Whether it requires known classes."""
    overlapping: bool = False
    """Whether it accepts layers as well as partitions."""
    profiles: bool = False
    """Whether it requires the rows' values, which precomputed distances lack."""
    chooses_k: bool = False
    """Whether its first measure selects k for an algorithm that has no criterion."""
    reads_expression: bool = False
    """Whether, for clusters of samples, `check` gets `Dataset.expression` with samples in rows."""
    check: Callable[[Matrix, Any, Axis], object] | None = None
    """`check(data, settings, axis)` raises an `InputError` for unsuitable data, before any fit."""
    memory: Callable[[Matrix, Any, Sequence[int]], Need] | None = None
    """`memory(data, settings, ks)` estimates its memory, excluding that of the refits."""
    figures: Mapping[str, DrawFunction] = field(default_factory=dict)
    """Functions `draw(tables, figure)`, by figure name."""
    describe: Callable[[Tables], ClusterDescriptions] | None = None
    """`describe(tables)` returns entries for the report's cluster summaries."""

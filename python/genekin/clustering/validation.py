"""Runs validators, and selects among several k."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import pandas as pd

from genekin.clustering.analysis import Analysis, find_measure
from genekin.clustering.labels import check_tables
from genekin.contract.declarations import Measure, Validator
from genekin.contract.fit import Assessment, Fit
from genekin.contract.invocation import invoke_plugin
from genekin.contract.metrics import is_precomputed
from genekin.contract.registry import get_registry, parse_plugin_entry
from genekin.contract.settings import Settings
from genekin.contract.study import Study
from genekin.data.dataset import Axis, Dataset, Matrix
from genekin.errors import InputError
from genekin.runtime.memory import Need, require_memory


@dataclass(frozen=True)
class Validation:
    """A validator with validated settings."""

    plugin: Validator
    settings: Settings

    @classmethod
    def parse(cls, entry: object, directory: Path | None = None) -> Self:
        """Parse `name` or `{name: settings}`."""
        return cls(*parse_plugin_entry(Validator, entry, directory))

    def require_accepted(
        self,
        data: Matrix,
        axis: Axis,
        metric: str | None,
        *,
        overlapping: bool,
        dataset: Dataset | None = None,
    ) -> None:
        name = self.plugin.name
        if self.plugin.classes and "class" not in data.rows.fields:
            raise InputError(
                f"{name} needs known classes of the {axis}. Give `classes` with the data: "
                "a file of ids and their classes."
            )
        if self.plugin.profiles and is_precomputed(metric):
            raise InputError(
                f"{name} needs the rows' profiles, and a matrix of distances has none. "
                "Use silhouette, dunn or connectivity."
            )
        if overlapping and not self.plugin.overlapping:
            raise InputError(f"{name} needs a partition, and cannot score overlapping layers")
        if self.plugin.check:
            if self.plugin.reads_expression and axis == "samples":
                if dataset is None:
                    return
                data = dataset.expression.orient_by_axis(axis)
            with invoke_plugin(self.plugin):
                self.plugin.check(data, self.settings, axis)

    def estimate_memory(self, data: Matrix, ks: Sequence[int]) -> Need:
        with invoke_plugin(self.plugin):
            estimate = self.plugin.memory
            return Need(*estimate(data, self.settings, ks)) if estimate else Need(0)

    def assess(self, study: Study) -> Assessment:
        require_memory(self.estimate_memory(study.data, list(study.fits)), self.plugin.name)
        with invoke_plugin(self.plugin):
            assessment = self.plugin.assess(study, self.settings)
            if not isinstance(assessment, Assessment):
                raise TypeError(f"it returned a {type(assessment).__name__}, not an Assessment")
            if unknown_ks := [k for k in assessment.scores if k not in study.fits]:
                raise ValueError(
                    f"its scores must be by k, and k = {unknown_ks[0]!r} was not fitted"
                )
            check_tables(assessment.tables)
            build_score_table(assessment.scores)
        return assessment


def build_score_table(scores: Mapping[int, Mapping[str, float]]) -> pd.DataFrame:
    rows = [(int(k), name, float(v)) for k, values in scores.items() for name, v in values.items()]
    return pd.DataFrame(rows, columns=["k", "measure", "value"])


@dataclass(frozen=True)
class Choice:
    """The selected number of clusters, and the reason for it."""

    k: int
    """The selected number of clusters."""
    reason: str
    """How k was determined, as a phrase."""
    values: Mapping[int, float]
    """The deciding measure's value at each k."""


def find_deciding_validation(
    analysis: Analysis, validations: Sequence[Validation]
) -> Validation | None:
    """Return the validator that computes `choose`, preferring its entry in `validations`."""
    if analysis.choose is None or len(analysis.ks) < 2:
        return None
    validator = find_measure(analysis.algorithm, analysis.choose)[1]
    if validator is None:
        return None
    matching = (validation for validation in validations if validation.plugin is validator)
    return next(matching, None) or Validation.parse(validator.name)


def select_k(
    analysis: Analysis,
    fits: Mapping[int, Fit],
    deciding: Validation | None,
    assess: Callable[[Validation], Assessment],
) -> Choice:
    """Select k by `analysis.choose`, else the algorithm's criterion, else the default measures."""
    if len(fits) == 1:
        (k,) = fits
        reason = "as asked" if k in analysis.ks else "the nearest that could be fitted"
        reason = "the only k that could be fitted" if len(analysis.ks) > 1 else reason
        return Choice(k, reason if analysis.ks else analysis.k_source, {})
    requested_measure = analysis.choose or analysis.criterion
    skip_reasons: list[str] = []
    for name in [requested_measure] if requested_measure else _list_default_measures():
        measure, validator = find_measure(analysis.algorithm, name)
        if (
            not requested_measure
            and validator
            and validator.profiles
            and is_precomputed(analysis.metric)
        ):
            skip_reasons.append(f"{name} needs profiles")
            continue
        if validator is None:
            assessment = Assessment({k: fit.scores for k, fit in fits.items()})
        else:
            assessment = assess(deciding or Validation.parse(validator.name))
        values = {k: float(assessment.scores.get(k, {}).get(name, math.nan)) for k in fits}
        defined = {k: value for k, value in values.items() if math.isfinite(value)}
        if name in assessment.choices:
            return Choice(*assessment.choices[name], defined)
        if len(defined) >= (1 if requested_measure or skip_reasons else 2):
            k, reason = _find_best_k(measure, defined, assessment)
            return Choice(k, reason + "".join(f", since {text}" for text in skip_reasons), defined)
        skip_reasons.append(
            f"{name} is undefined" + "".join(f" ({n})" for n in assessment.notes[:1])
        )
    raise InputError(f"cannot choose k: {', and '.join(skip_reasons)}. Give a single k.")


def _list_default_measures() -> list[str]:
    """Return the measures that are declared to choose k; those that need only distances last."""
    validators = [
        validator for validator in get_registry().list_plugins(Validator) if validator.chooses_k
    ]
    validators.sort(key=lambda validator: not validator.profiles)
    return [validator.measures[0].name for validator in validators]


def _find_best_k(
    measure: Measure, values: dict[int, float], assessment: Assessment
) -> tuple[int, str]:
    """Return the best k by `measure` and the reason. Ties go to the smallest k."""
    title, baseline = measure.title or measure.name, assessment.baselines.get(measure.name)
    if errors := assessment.errors.get(measure.name):
        sign = 1 if measure.best == "highest" else -1
        for k, next_k in itertools.pairwise(values):
            if sign * (values[next_k] - values[k]) <= errors[next_k]:
                return k, f"the first whose {title} is within a standard error of the next"
        return max(values), f"the largest, since the {title} keeps improving"
    if measure.best != "knee":
        select = max if measure.best == "highest" else min
        return select(values, key=values.__getitem__), f"the {measure.best} {title}"
    first = 1 if baseline else min(values)
    start, null_decrease = baseline or (values[first], 0)
    last = max(values)
    decrease = start - values[last]
    if decrease <= null_decrease:
        return min(values), f"the smallest, since the {title} does not fall with k"
    # The point farthest below the straight line between the two ends of the curve.
    depths = {k: (start - v) / decrease - (k - first) / (last - first) for k, v in values.items()}
    return max(depths, key=depths.__getitem__), f"the knee of the {title}"

"""Preprocesses, fits, measures and scores one fit of a benchmark, in a worker process."""

import math
import pickle
import sys
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from genekin.clustering.analysis import Analysis
from genekin.clustering.fitted_analysis import fit_analysis
from genekin.clustering.result import Result, get_fit, get_fitted_analysis
from genekin.clustering.scoring import compute_agreement
from genekin.clustering.task_runner import DependencyChecksums
from genekin.clustering.validation import Validation
from genekin.contract.metrics import is_precomputed
from genekin.contract.registry import get_registry
from genekin.contract.settings import split_keys
from genekin.data.dataset import Axis, Dataset
from genekin.errors import GenekinWarning, InputError, PluginError
from genekin.inputs.input_checks import reject_distance_matrix
from genekin.inputs.preprocessing import apply_steps
from genekin.pipeline.benchmarking.config import Method
from genekin.pipeline.recipes import call_recipe
from genekin.runtime import dependencies, memory, parallel
from genekin.runtime.arrays import IntArray
from genekin.runtime.dependencies import Dependency
from genekin.runtime.resource_usage import ResourceUsage, measure_usage

T = TypeVar("T")

# Beyond this, the time of a first import is negligible, and a repeat is expensive.
_MAX_REPEATED_SECONDS = 10
_MAX_MEMOIZED_DATASETS = 4


@dataclass
class FitRecord:
    """The scores and the costs of one fit, or its error."""

    k: int | None = None
    verdict: str = ""
    scores: dict[str, float] = field(default_factory=dict)
    cpu_seconds: float = math.nan
    peak_bytes: float = math.nan
    preprocess_cpu_seconds: float = math.nan
    error: str = ""
    validator_errors: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Preprocessed:
    data: Dataset
    planned_analysis: Mapping[str, Any]
    cpu_seconds: float
    dependencies: set[Dependency]


@dataclass(frozen=True)
class FitInput:
    """The data that a data set's fits share."""

    data: Dataset
    axis: Axis
    preprocessed: dict[str, _Preprocessed] = field(default_factory=dict)
    """By `FitTask.preprocessing_key`, least recently used first."""

    def encode_classes(self) -> IntArray | None:
        """Return the class code of each input row, or -1 for none; `None` without classes."""
        rows = self.data.rows if self.axis == "genes" else self.data.columns
        if (classes := rows.fields.get("class")) is None:
            return None
        codes = np.full(len(classes), -1)
        codes[classes != ""] = pd.factorize(classes[classes != ""])[0]
        return codes


@dataclass(frozen=True)
class FitTask:
    """One method with one seed."""

    method: Method
    preprocessing_key: str
    seed: int
    validations: Sequence[Validation]
    merges_unassigned: bool
    timeout: float | None
    max_bytes: float

    def __call__(self, source: FitInput) -> tuple[FitRecord, dict[Dependency, str | None]]:
        """Return the record, and the checksum of each dependency."""
        record = FitRecord()
        with (
            parallel.configure_execution(1),
            memory.limit_process(self.max_bytes),
            dependencies.track_dependencies() as task_dependencies,
        ):
            try:
                result = self._fit_method(source, record)
                self._score_result(result, source, record)
            except Exception as error:
                record.error, record.scores = _describe_error(error), {}
        return record, {
            dependency: _get_checksums()(dependency) for dependency in task_dependencies
        }

    def _measure_usage(self, compute: Callable[[], T], usage: ResourceUsage) -> T:
        """Call `compute`. If it imported modules, repeat it, so that imports are not measured."""
        module_count, start = len(sys.modules), time.monotonic()
        with measure_usage(usage):
            value = compute()
        max_seconds = min(_MAX_REPEATED_SECONDS, (self.timeout or math.inf) / 4)
        if len(sys.modules) == module_count or time.monotonic() - start > max_seconds:
            return value
        del value
        with measure_usage(usage):
            return compute()

    def _preprocess_input(self, source: FitInput) -> _Preprocessed:
        def apply_all_steps() -> tuple[Dataset, Mapping[str, Any]]:
            data = source.data
            planned_analysis: Mapping[str, Any] = {}
            if self.method.recipe:
                data, plan = call_recipe(*self.method.recipe, data, source.axis)
                section, planned_analysis = split_keys(plan.analysis, ["preprocess"])
                data = apply_steps(data, *section.get("preprocess", plan.preprocess))
            for step in self.method.steps:
                data = step.apply(data)
            return data, planned_analysis

        memo = source.preprocessed
        if (preprocessed := memo.pop(self.preprocessing_key, None)) is None:
            if len(memo) == _MAX_MEMOIZED_DATASETS:
                del memo[next(iter(memo))]
            with dependencies.track_dependencies() as step_dependencies:
                outputs = self._measure_usage(apply_all_steps, usage := ResourceUsage())
            preprocessed = _Preprocessed(*outputs, usage.cpu_seconds, step_dependencies)
        memo[self.preprocessing_key] = preprocessed
        dependencies.record_dependency(*preprocessed.dependencies)
        return preprocessed

    def _fit_method(self, source: FitInput, record: FitRecord) -> Result:
        preprocessed = self._preprocess_input(source)
        record.preprocess_cpu_seconds = preprocessed.cpu_seconds
        analysis = self.method.analysis or Analysis.parse(
            preprocessed.planned_analysis, source.axis, self.seed
        )
        analysis = replace(analysis, axis=source.axis, seed=self.seed)
        # An input can be rejected before the plugin is called, by its declaration.
        dependencies.record_dependency((analysis.algorithm.kind, analysis.algorithm.name))
        if self.method.uses_true_k:
            class_codes = source.encode_classes()
            assert class_codes is not None
            analysis = replace(analysis, ks=(int(class_codes.max()) + 1,))
        if not is_precomputed(analysis.metric):
            reject_distance_matrix(source.data)

        def fit_and_select_k() -> Result:
            fitted = fit_analysis(preprocessed.data, analysis, self.validations)
            return Result(fitted, fitted.choice.k)

        usage = ResourceUsage()
        try:
            return self._measure_usage(fit_and_select_k, usage)
        finally:
            record.cpu_seconds, record.peak_bytes = usage.cpu_seconds, usage.peak_bytes

    def _score_result(self, result: Result, source: FitInput, record: FitRecord) -> None:
        labels, scores = result.labels, {}
        if (class_codes := source.encode_classes()) is not None:
            labels, class_codes = labels[class_codes >= 0], class_codes[class_codes >= 0]
            scores = compute_agreement(
                class_codes, labels if self.merges_unassigned else labels - 1
            )
            scores["class_count"] = class_codes.max() + 1
        scores["cluster_count"] = len(np.unique(labels[labels > 0]))
        scores["clustered"] = float(np.mean(labels > 0))
        other_scores = [get_fit(result).scores]
        for validation in self.validations:
            try:
                assessment = get_fitted_analysis(result).assess(validation)
                other_scores.insert(-1, assessment.scores.get(result.k, {}))
            except Exception as error:
                record.validator_errors[validation.plugin.name] = _describe_error(error)
        for values in other_scores:
            scores |= {name: value for name, value in values.items() if name not in scores}
        record.k, record.notes = int(result.k), result.notes
        record.verdict = result.verdict.structure if result.verdict else ""
        record.scores = {name: float(value) for name, value in scores.items()}


def _describe_error(error: Exception) -> str:
    """Return the message. Only a rejected input is certain to recur, so no other is cached."""
    if not isinstance(error, InputError):
        dependencies.never_kept()
    if isinstance(error, InputError | PluginError | MemoryError):
        return str(error) or "out of memory"
    return repr(error)


@cache
def _get_checksums() -> DependencyChecksums:
    return DependencyChecksums()


def initialize_worker(registered_plugins: bytes) -> None:
    """Load the installed plugins, and register the pickled ones."""
    warnings.simplefilter("ignore", GenekinWarning)
    get_registry().register(*pickle.loads(registered_plugins))
    with parallel.configure_execution(1), parallel.limit_blas_threads():
        parallel.get_thread_pool()

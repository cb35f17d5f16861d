"""Loads a benchmark's data sets, and runs its uncached fits locally or on Dask."""

import math
import pickle
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import cloudpickle
import numpy as np

from genekin import kernel
from genekin.clustering.task_runner import DependencyChecksums
from genekin.contract.registry import get_registry
from genekin.contract.settings import ErrorCollector, attribute_errors_to, dump_settings_with
from genekin.errors import ClusterError, InputError
from genekin.pipeline.benchmarking.config import AGREEMENT_MEASURES, BenchmarkConfig, Method
from genekin.pipeline.benchmarking.fitting import FitInput, FitRecord, FitTask, initialize_worker
from genekin.pipeline.config import BENCHMARK_SECTION, add_source_locations
from genekin.runtime import checksums, memory, parallel
from genekin.runtime.cache import Cache
from genekin.runtime.process_pool import JobFailure, ProcessPool, SharedValue
from genekin.runtime.serialization import compute_digest

if TYPE_CHECKING:
    from genekin.clustering.dask_executor import DaskExecutor

# Data sets beyond this total are read twice: to validate them, and when their fits start.
_MAX_PRELOADED_BYTES = 500e6
# A worker's libraries, and its copies of a data set.
_WORKER_BYTES, _WORKER_DATA_COPIES = 200e6, 8
_RESERVED_DISK_BYTES = 50e6


class FitKey(NamedTuple):
    dataset: str
    analysis: str
    seed: int


@dataclass
class _SharedInput:
    """A data set at one seed, which stays in memory until its last fit has started."""

    pending_count: int
    value: SharedValue | None = None
    lock: threading.Lock = field(default_factory=threading.Lock)


class DatasetStore:
    """Loads and validates the data sets, and provides each to its fits."""

    def __init__(self, config: BenchmarkConfig) -> None:
        self._config = config
        self._inputs: dict[tuple[str, int], _SharedInput] = {}
        self.summaries: dict[str, dict[str, Any]] = {}
        """By data set: its shape, axis and class count, at the first seed."""
        self.notes: list[str] = []
        self.max_bytes = 0
        errors, seeds = ErrorCollector(), config.settings.seeds
        remaining_bytes = min(_MAX_PRELOADED_BYTES, memory.get_available_bytes() / 8)

        def preload(name: str) -> None:
            nonlocal remaining_bytes
            spec = config.datasets[name]
            fit_count = len(config.methods) * (1 if spec.depends_on_seed else len(seeds))
            for seed in seeds if spec.depends_on_seed else seeds[:1]:
                self._inputs[name, seed] = _SharedInput(fit_count)
            with errors.capture_errors():
                source = self._load_input(name, seeds[0])
                self._summarize_input(name, source)
                value = _share_input(source)
                self.max_bytes = max(self.max_bytes, len(value.payload))
                if (remaining_bytes := remaining_bytes - len(value.payload)) > 0:
                    self._inputs[name, seeds[0]].value = value

        parallel.run_all(preload, list(config.datasets), "data sets", most=1)
        with add_source_locations(config.document):
            errors.raise_if_any()

    def _load_input(self, name: str, seed: int) -> FitInput:
        config, spec = self._config, self._config.datasets[name]
        with (
            attribute_errors_to(BENCHMARK_SECTION, spec.entry_name),
            _prefix_errors(name, spec.entry_name),
        ):
            data = spec.load(seed)
            labelled = [
                a
                for a in (FitInput(data, "genes"), FitInput(data, "samples"))
                if a.encode_classes() is not None
            ]
            default = labelled[0].axis if len(labelled) == 1 else data.default_axis
            source = FitInput(data, spec.axis or default)
            class_codes = source.encode_classes()
            needs_classes = config.measure in AGREEMENT_MEASURES or any(
                method.uses_true_k for method in config.methods.values()
            )
            if class_codes is None and needs_classes:
                raise InputError(
                    f"it has no known classes of the {source.axis}. Give `classes` or "
                    "`class_column`; or rank by a validator's measure, without `k: true`."
                )
            if class_codes is not None and np.count_nonzero(class_codes >= 0) < 2:
                raise InputError(f"fewer than 2 of its {source.axis} have a known class")
        return source

    def _summarize_input(self, name: str, source: FitInput) -> None:
        class_codes, data = source.encode_classes(), source.data
        self.summaries[name] = {
            "group": self._config.datasets[name].group,
            "genes": data.shape[0],
            "samples": data.shape[1],
            "axis": source.axis,
            "classes": None if class_codes is None else int(class_codes.max()) + 1,
        }
        self.notes += [f"{name}: {note}" for note in data.notes]

    def take_input(self, name: str, seed: int) -> SharedValue:
        """Return the pickled `FitInput` for one fit."""
        if not self._config.datasets[name].depends_on_seed:
            seed = self._config.settings.seeds[0]
        shared = self._inputs[name, seed]
        with shared.lock, add_source_locations(self._config.document):
            value = shared.value or _share_input(self._load_input(name, seed))
            shared.pending_count -= 1
            shared.value = value if shared.pending_count > 0 else None
        return value


@contextmanager
def _prefix_errors(name: str, entry_name: str) -> Iterator[None]:
    """Name the data set in an error, if its config entry has several."""
    try:
        yield
    except InputError as error:
        if name == entry_name:
            raise
        raise InputError(f"{name}: {error}") from None


def _share_input(source: FitInput) -> SharedValue:
    return SharedValue(compute_digest(source), pickle.dumps(source, pickle.HIGHEST_PROTOCOL))


def create_cache(directory: Path, versions: DependencyChecksums, *, fresh: bool) -> Cache | None:
    if versions.framework is None:
        return None
    scope = versions.framework, kernel.get_instruction_set(), checksums.list_installed_packages()
    digest = compute_digest(("benchmark", *scope))
    return Cache(directory, digest, versions, fresh=fresh, reserve=_RESERVED_DISK_BYTES)


def run_fits(
    config: BenchmarkConfig,
    store: DatasetStore,
    cache: Cache | None,
    versions: DependencyChecksums,
    executor: "DaskExecutor | None",
) -> tuple[dict[FitKey, FitRecord], int]:
    """Return the record of every fit, and the number of fits that were in the cache."""
    settings, registered = config.settings, get_registry().registered
    initializer = pickle.dumps(partial(initialize_worker, cloudpickle.dumps(registered)))
    max_bytes = executor.min_worker_bytes if executor else math.inf
    validation_key = _hash_entries([(v.plugin, v.settings) for v in config.validations], versions)
    method_keys = {name: _hash_method(method, versions) for name, method in config.methods.items()}
    unversioned = {(plugin.kind, plugin.name) for plugin in registered}
    killed_keys: set[FitKey] = set()
    reused_keys: set[FitKey] = set()

    def run_fit(key: FitKey) -> FitRecord:
        shared = store.take_input(key.dataset, key.seed)
        preprocessing_key, analysis_key = method_keys[key.analysis]
        cache_key = compute_digest(
            (
                shared.key,
                preprocessing_key,
                analysis_key,
                validation_key,
                key.seed,
                settings.unassigned,
            )
        )
        if cache and (entry := cache.get(cache_key, [FitRecord])):
            reused_keys.add(key)
            return entry[0]  # type: ignore[no-any-return]
        task = FitTask(
            config.methods[key.analysis],
            preprocessing_key,
            key.seed,
            config.validations,
            settings.unassigned == "one_cluster",
            settings.timeout,
            max_bytes,
        )
        response = pool.run_job(cloudpickle.dumps(task), shared, settings.timeout)
        if isinstance(response, JobFailure):
            if response.was_killed:
                killed_keys.add(key)
            return FitRecord(error=response.message)
        record: FitRecord = response[0]
        changed = [d for d, v in response[1].items() if d not in unversioned and v != versions(d)]
        if changed and executor:
            raise ClusterError(
                f"a worker has another {' '.join(changed[0])}. Give every worker the same "
                "environment and files as this process."
            )
        if cache and not changed:
            cache.put(cache_key, record, response[1], [FitRecord])
        return record

    keys = [
        FitKey(dataset, analysis, seed)
        for dataset in config.datasets
        for seed in settings.seeds
        for analysis in config.methods
    ]
    if executor:
        concurrency = executor.max_pending_tasks
    else:
        worker_bytes = _WORKER_BYTES + _WORKER_DATA_COPIES * store.max_bytes
        concurrency = memory.count_concurrent_tasks(worker_bytes, parallel.get_thread_count())
    with (
        executor.start_process_pools(initializer) if executor else closing(ProcessPool(initializer))
    ) as pool:
        records = dict(
            zip(keys, parallel.run_on_threads(run_fit, keys, "fits", concurrency), strict=True)
        )
        # The concurrent fits may have been the reason that memory ran out.
        if concurrency > 1:
            records |= {key: run_fit(key) for key in sorted(killed_keys)}
    return records, len(reused_keys)


def _hash_entries(entries: Sequence[tuple[Any, Any]], versions: DependencyChecksums) -> str:
    """Hash plugins' names and settings, with the content of the files that the settings name."""

    def identify_file(path: Path) -> object:
        return [path.name, versions.hash_file(path)]

    return compute_digest(
        [(p.kind, p.name, dump_settings_with(settings, identify_file)) for p, settings in entries]
    )


def _hash_method(method: Method, versions: DependencyChecksums) -> tuple[str, str]:
    """Return the digests of the method's preprocessing and of its analysis."""
    steps: list[tuple[Any, Any]] = [method.recipe] if method.recipe else []
    steps += [(step.plugin, step.settings) for step in method.steps]
    analysis_key = ""
    if analysis := method.analysis:
        settings_key = _hash_entries([(analysis.algorithm, analysis.settings)], versions)
        analysis_key = compute_digest(
            (settings_key, analysis.ks, analysis.choose, method.uses_true_k)
        )
    return _hash_entries(steps, versions), analysis_key

"""Runs an analysis's tasks, locally or on a cluster, and caches their results.

A task is a function of the dataset, the clustered matrix, the analysis and serializable values.
"""

import contextvars
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol, TypeVar

import numpy as np

from genekin import kernel
from genekin.clustering.analysis import Analysis
from genekin.contract.fit import Assessment, Check, Fit, Layer, NoFit, Verdict
from genekin.contract.registry import get_registry
from genekin.contract.settings import Settings, dump_settings_with
from genekin.data.dataset import Dataset, Matrix
from genekin.runtime import checksums, dependencies, memory, parallel
from genekin.runtime.cache import Cache
from genekin.runtime.dependencies import Dependency
from genekin.runtime.locks import cached_property
from genekin.runtime.serialization import compute_digest

T = TypeVar("T")
R = TypeVar("R")

_RESULT_TYPES = (Fit, NoFit, Layer, Verdict, Check, Assessment)
# A larger task saturates the kernel's threads by itself, and may allocate a distance matrix.
_MAX_SMALL_ROWS, _MAX_SMALL_VALUES = 4000, 1_000_000


class DependencyChecksums:
    """Checksums of task dependencies. Code is hashed once, and a file again when it changes."""

    def __init__(self) -> None:
        self._checksums: dict[object, str | None] = {}

    def __call__(self, dependency: Dependency) -> str | None:
        kind, name = dependency
        if kind == dependencies.FILE_KIND:
            return self.hash_file(Path(name))
        origin = get_registry().find_origin(kind, name)
        return self.hash_code(origin.module, origin.loaded_ns) if origin else None

    def hash_code(self, module: str, loaded_ns: int) -> str | None:
        package = module.partition(":")[0].partition(".")[0]
        if package not in self._checksums:
            self._checksums[package] = checksums.compute_code_checksum(package, loaded_ns)
        return self._checksums[package]

    def hash_file(self, path: Path) -> str | None:
        if not path.is_file():
            return None
        status = path.stat()
        key = path, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        if key not in self._checksums:
            self._checksums[key] = checksums.compute_file_checksum(path)
        return self._checksums[key]

    @property
    def framework(self) -> str | None:
        return self.hash_code("genekin", checksums.LOADED_NS)


class Executor(Protocol):
    """Runs tasks in other processes, as a Dask cluster does."""

    @property
    def max_pending_tasks(self) -> int:
        """The number of tasks to submit concurrently."""

    def share_dataset(self, dataset: Dataset) -> AbstractContextManager[None]:
        """Keep `dataset` on the workers for the duration of the context."""

    def run(self, runner: "TaskRunner", task: Callable[..., R], *arguments: object) -> R:
        """Return the result of `task` on the runner's matrix."""


@dataclass(frozen=True)
class ExecutionContext:
    """The cache and the executor for the tasks on a run's dataset."""

    dataset: Dataset
    versions: DependencyChecksums
    cache: Cache | None = None
    executor: Executor | None = None
    datasets_by_analysis: Mapping[str, Dataset] = field(default_factory=dict)
    """Tasks on those other than `dataset` are cached too, but run in this process."""


_current_context = contextvars.ContextVar[ExecutionContext | None](
    "genekin_execution_context", default=None
)


def create_cache(
    dataset: Dataset, directory: Path, versions: DependencyChecksums, *, fresh: bool
) -> Cache | None:
    if versions.framework is None:
        return None
    scope = (
        dataset,
        versions.framework,
        kernel.get_instruction_set(),
        checksums.list_installed_packages(),
    )
    return Cache(
        directory,
        compute_digest(scope),
        versions,
        fresh=fresh,
        reserve=20e6 + 8 * dataset.storage.nbytes,
    )


@contextmanager
def use_context(context: ExecutionContext) -> Iterator[None]:
    token = _current_context.set(context)
    try:
        yield
    finally:
        _current_context.reset(token)


@dataclass(frozen=True, eq=False)
class TaskRunner:
    """Runs the tasks on one matrix of a dataset. Outside a run, it calls them directly."""

    dataset: Dataset
    matrix: Matrix

    @property
    def _context(self) -> ExecutionContext | None:
        context = _current_context.get()
        if context is None or context.dataset is self.dataset:
            return context
        is_known = self.dataset in context.datasets_by_analysis.values()
        return replace(context, executor=None) if is_known else None

    @cached_property
    def matrix_spec(self) -> tuple[Any, ...]:
        """What `rebuild_matrix` needs besides the dataset. It omits the values, and so is small."""
        matrix, data = self.matrix, self.dataset
        full_axes = (
            (data.rows, data.columns) if matrix.axis == "genes" else (data.columns, data.rows)
        )
        return matrix.axis, *(
            (
                None
                if len(metadata.retained_indices) == len(full_axis.retained_indices)
                else metadata.retained_indices,
                {
                    n: None if f is full_axis.fields.get(n) else f
                    for n, f in metadata.fields.items()
                },
            )
            for metadata, full_axis in zip((matrix.rows, matrix.columns), full_axes, strict=True)
        )

    @cached_property
    def _cache_prefix(self) -> str:
        # The cache's scope covers only the run's shared dataset.
        is_shared = self._context and self._context.dataset is self.dataset
        return compute_digest(self.matrix_spec if is_shared else (self.dataset, self.matrix_spec))

    @property
    def is_small(self) -> bool:
        return (
            self.matrix.shape[0] <= _MAX_SMALL_ROWS
            and math.prod(self.matrix.shape) <= _MAX_SMALL_VALUES
        )

    def map(
        self, work: Callable[[T], R], items: Sequence[T], label: str, required_bytes: float | None
    ) -> list[R]:
        """Call `work` on each item. Small tasks with known `required_bytes` run concurrently."""
        if (context := self._context) and context.executor:
            max_concurrent = memory.count_concurrent_tasks(
                4 * self.matrix.storage.nbytes, context.executor.max_pending_tasks
            )
            return parallel.run_on_threads(work, items, label, max_concurrent)
        max_concurrent = (
            memory.count_concurrent_tasks(required_bytes, parallel.get_thread_count())
            if required_bytes and self.is_small
            else 1
        )
        return parallel.run_all(work, items, label, most=max_concurrent)

    def compute_cached(self, compute: Callable[[], R], *key: object) -> R:
        """Return the cached result of a local computation. `key` must cover all its inputs."""
        return self._get_or_compute(lambda _: [compute()], [key])[0]

    def run_task(self, task: Callable[..., R], analysis: Analysis, *arguments: object) -> R:
        """Return the cached result of `task(dataset, matrix, analysis, *arguments)`."""
        key = task.__name__, replace(analysis, choose=None), arguments
        return self.compute_cached(lambda: self._call_task(task, analysis, arguments), *key)

    def run_by_k(
        self, task: Callable[..., list[R]], analysis: Analysis, *arguments: object
    ) -> list[R]:
        """Run a task that has a result for each k, computing only the k that are not cached."""
        ks = analysis.ks
        if not ks or not analysis.algorithm.k_policy.has_independent_fits:
            return self.run_task(task, analysis, *arguments)

        def compute(missing: list[int]) -> list[R]:
            return self._call_task(
                task, replace(analysis, ks=tuple(ks[index] for index in missing)), arguments
            )

        return self._get_or_compute(
            compute, ks, task.__name__, replace(analysis, ks=(), choose=None), arguments
        )

    def _call_task(
        self, task: Callable[..., R], analysis: Analysis, arguments: Sequence[object]
    ) -> R:
        if (context := self._context) and context.executor:
            return context.executor.run(self, task, analysis, *arguments)
        return task(self.dataset, self.matrix, analysis, *arguments)

    def _get_or_compute(
        self, compute: Callable[[list[int]], list[R]], names: Sequence[object], *shared: object
    ) -> list[R]:
        """Return a result for each name. `compute` receives the indices of the cache misses."""
        context = self._context
        if context is None or context.cache is None:
            return compute(list(range(len(names))))
        files: dict[Path, str | None] = {}

        def identify_file(path: Path) -> object:
            files[path] = context.versions.hash_file(path)
            return [path.name, files[path]]

        def to_serializable(part: object) -> object:
            match part:
                case Analysis():
                    common_keys = part.ks, part.choose, part.axis, part.seed
                    return part.algorithm.name, to_serializable(part.settings), *common_keys
                case Settings():
                    return dump_settings_with(part, identify_file)
            return [to_serializable(inner) for inner in part] if isinstance(part, tuple) else part

        key_prefix = self._cache_prefix + compute_digest(to_serializable(shared))
        keys, results = [compute_digest([key_prefix, to_serializable(name)]) for name in names], {}
        for index, key in enumerate(keys):
            if entry := context.cache.get(key, _RESULT_TYPES):
                results[index] = entry[0]
                dependencies.record_dependency(*entry[1])
        if missing := [index for index in range(len(keys)) if index not in results]:
            with dependencies.track_dependencies() as task_dependencies:
                results |= zip(missing, compute(missing), strict=True)
            if all(
                context.versions.hash_file(path) == checksum for path, checksum in files.items()
            ):
                for index in missing:
                    context.cache.put(keys[index], results[index], task_dependencies, _RESULT_TYPES)
        return [results[index] for index in range(len(keys))]


def rebuild_matrix(dataset: Dataset, matrix_spec: tuple[Any, ...]) -> Matrix:
    """Return the matrix of the task runner that has this `matrix_spec`."""
    axis, *axis_specs = matrix_spec
    full_matrix = dataset.orient_by_axis(axis)
    axes, masks = [], []
    for metadata, (retained_indices, fields) in zip(
        (full_matrix.rows, full_matrix.columns), axis_specs, strict=True
    ):
        masks.append(
            None
            if retained_indices is None
            else np.isin(metadata.retained_indices, retained_indices)
        )
        fields = {name: metadata.fields[name] if f is None else f for name, f in fields.items()}
        axes.append(replace(metadata, fields=fields))
    return replace(full_matrix, rows=axes[0], columns=axes[1]).take(*masks)

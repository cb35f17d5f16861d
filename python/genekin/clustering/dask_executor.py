"""Runs tasks on Dask distributed. Only a run with a scheduler imports this module."""

import logging
import math
import pickle
import threading
import uuid
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from importlib import metadata
from typing import Any, Self, TypeVar

import cloudpickle
import dask
import distributed

from genekin import kernel
from genekin.clustering.task_runner import DependencyChecksums, TaskRunner, rebuild_matrix
from genekin.contract.registry import get_registry
from genekin.data.dataset import Dataset
from genekin.errors import ClusterError, InputError, PluginError
from genekin.runtime import dependencies, memory, parallel
from genekin.runtime.process_pool import JobFailure, ProcessPool, SharedValue

R = TypeVar("R")

_CONNECT_TIMEOUT_SECONDS, _MAX_ATTEMPTS = 10, 3
_MIN_PENDING_TASKS, _MAX_PENDING_TASKS = 16, 512
_ENVIRONMENT_REMEDY = "Give every worker the same environment as this process."


class _DatasetPlugin(distributed.WorkerPlugin):  # type: ignore[misc]
    """A run's dataset. The scheduler sends it once to each worker, including any that joins later.

    Scattered data would be lost with the worker that stored them.
    """

    def __init__(self, dataset: Dataset) -> None:
        self.dataset, self.process_token = dataset, get_registry().token
        self.registered = cloudpickle.dumps(get_registry().registered)

    def setup(self, worker: Any) -> None:
        self.threads = min(worker.state.nthreads, parallel.get_thread_count())
        # Dask kills a worker at this fraction of its limit; `False` turns that off.
        fraction = dask.config.get("distributed.worker.memory.terminate") or 1
        self.max_bytes = fraction * (worker.memory_manager.memory_limit or math.inf)
        self.stop_event, self.large_task_lock = threading.Event(), threading.Lock()
        self.versions = DependencyChecksums()
        self.software = _get_software_versions(self.versions)
        if self.process_token != get_registry().token:
            get_registry().register(*pickle.loads(self.registered))

    def teardown(self, worker: Any) -> None:
        self.stop_event.set()


class _ProcessPoolPlugin(distributed.WorkerPlugin):  # type: ignore[misc]
    """A `ProcessPool` on each worker."""

    def __init__(self, initializer: bytes) -> None:
        self.initializer = initializer

    def setup(self, worker: Any) -> None:
        self.pool, self.stop_event = ProcessPool(self.initializer), threading.Event()
        self.software = _get_software_versions(DependencyChecksums())

    def teardown(self, worker: Any) -> None:
        self.stop_event.set()
        self.pool.close()


def _get_software_versions(versions: DependencyChecksums) -> dict[str, object]:
    """Return the versions that must match, so that results do not depend on the worker."""
    return {
        **{name: metadata.version(name) for name in ("genekin", "numpy", "pandas", "scipy")},
        "build of genekin": versions.framework,
        "instruction set": kernel.get_instruction_set(),
    }


def _get_worker_plugin(name: str, software: dict[str, object]) -> Any:
    """Return this worker's plugin `name`, or raise if the worker's versions are not `software`."""
    worker = distributed.get_worker()
    plugin: Any = worker.plugins[name]
    for part, worker_version in plugin.software.items():
        if worker_version != software[part]:
            remedy = _ENVIRONMENT_REMEDY
            if part == "instruction set":
                remedy = f"Set {parallel.INSTRUCTION_SET_VARIABLE}=avx2 for both."
            raise ClusterError(
                f"the worker {worker.address} has another {part} "
                f"({worker_version}, not {software[part]}). {remedy}"
            )
    return plugin


def _run_job_on_worker(
    name: str,
    software: dict[str, object],
    function: bytes,
    shared: SharedValue,
    timeout: float | None,
) -> Any:
    plugin = _get_worker_plugin(name, software)
    with parallel.cancel_on_event(plugin.stop_event):
        return plugin.pool.run_job(function, shared, timeout)


def _run_on_worker(name: str, payload: bytes, software: dict[str, object]) -> tuple[Any, Any]:
    """Run a task. Return its result or its exception, and the checksum of each dependency."""
    plugin = _get_worker_plugin(name, software)
    try:
        matrix_spec, is_small, task, arguments = pickle.loads(payload)
    except InputError as error:
        raise ClusterError(f"a worker lacks a plugin: {error} {_ENVIRONMENT_REMEDY}") from None
    with (
        nullcontext() if is_small else plugin.large_task_lock,
        parallel.configure_execution(plugin.threads),
        memory.limit_process(plugin.max_bytes),
        parallel.cancel_on_event(plugin.stop_event),
        dependencies.track_dependencies() as task_dependencies,
    ):
        try:
            result = task(plugin.dataset, rebuild_matrix(plugin.dataset, matrix_spec), *arguments)
        except (InputError, PluginError, MemoryError) as error:
            result = error
    return result, {dependency: plugin.versions(dependency) for dependency in task_dependencies}


class DaskExecutor:
    """An `Executor` on a Dask cluster."""

    def __init__(self, client: Any, versions: DependencyChecksums) -> None:
        self._client, self._versions = client, versions
        self._name, self._software = f"genekin-{uuid.uuid4().hex}", _get_software_versions(versions)
        self._shared_futures = weakref.WeakKeyDictionary[SharedValue, Any]()
        self._shared_futures_lock = threading.Lock()

    def _list_workers(self) -> list[dict[str, Any]]:
        with _translate_dask_errors():
            client = self._client
            return list(client.sync(client.scheduler.identity, n_workers=-1)["workers"].values())

    @property
    def max_pending_tasks(self) -> int:
        """The number of tasks to submit concurrently."""
        threads = sum(worker["nthreads"] for worker in self._list_workers())
        return int(min(max(2 * threads, _MIN_PENDING_TASKS), _MAX_PENDING_TASKS))

    @property
    def min_worker_bytes(self) -> float:
        """The smallest worker's memory limit. A worker that joins later checks each task itself."""
        limits = (worker["memory_limit"] for worker in self._list_workers())
        return float(min(filter(None, limits), default="inf"))

    def share_dataset(self, dataset: Dataset) -> AbstractContextManager[None]:
        return self._register_plugin(_DatasetPlugin(dataset))

    @contextmanager
    def start_process_pools(self, initializer: bytes) -> Iterator[Self]:
        """Give each worker a `ProcessPool`, for `run_job`."""
        with self._register_plugin(_ProcessPoolPlugin(initializer)):
            yield self

    @contextmanager
    def _register_plugin(self, plugin: object) -> Iterator[None]:
        if not self._list_workers():
            logging.getLogger("genekin").warning("the scheduler has no worker yet: waiting for one")
        try:
            for attempt in range(1, _MAX_ATTEMPTS + 1):
                # Registration fails if a worker dies during it.
                with (
                    _translate_dask_errors(),
                    suppress(OSError) if attempt < _MAX_ATTEMPTS else nullcontext(),
                ):
                    self._client.register_plugin(plugin, name=self._name)
                    break
            yield
        finally:
            with suppress(Exception):
                self._client.unregister_worker_plugin(self._name)

    def _call_on_worker(self, label: str, function: Callable[..., R], *arguments: object) -> R:
        done = threading.Event()
        with _translate_dask_errors():
            future = self._client.submit(function, *arguments, key=f"{label}-{uuid.uuid4().hex}")
        try:
            future.add_done_callback(lambda _: done.set())
            while not done.wait(parallel.POLL_SECONDS):
                parallel.stop_if_asked()
            with _translate_dask_errors():
                return future.result()  # type: ignore[no-any-return]
        finally:
            future.release()

    def run_job(self, function: bytes, shared: SharedValue, timeout: float | None) -> Any:
        """Call `ProcessPool.run_job` on a worker."""
        with self._shared_futures_lock, _translate_dask_errors():
            if shared not in self._shared_futures:
                # Unlike scattered data, a task's result is recomputed if its worker is lost.
                self._shared_futures[shared] = self._client.submit(
                    SharedValue, shared.key, shared.payload, key=f"data-{uuid.uuid4().hex}"
                )
            arguments = self._name, self._software, function, self._shared_futures[shared], timeout
        try:
            return self._call_on_worker("fit", _run_job_on_worker, *arguments)
        except PluginError as error:
            return JobFailure(str(error))

    def run(self, runner: TaskRunner, task: Callable[..., R], *arguments: object) -> R:
        payload = cloudpickle.dumps((runner.matrix_spec, runner.is_small, task, arguments))
        result, task_dependencies = self._call_on_worker(
            task.__name__.strip("_"), _run_on_worker, self._name, payload, self._software
        )
        registered = {(plugin.kind, plugin.name) for plugin in get_registry().registered}
        for dependency, version in task_dependencies.items():
            if dependency not in registered and version != self._versions(dependency):
                raise ClusterError(
                    f"a worker has another {dependency[0]} {dependency[1]}. {_ENVIRONMENT_REMEDY}"
                )
        dependencies.record_dependency(*task_dependencies)
        if isinstance(result, Exception):
            raise result
        return result  # type: ignore[no-any-return]


@contextmanager
def _translate_dask_errors() -> Iterator[None]:
    try:
        yield
    except distributed.KilledWorker:
        raise PluginError(
            "a task killed every worker that ran it. Lack of memory is the usual cause."
        ) from None
    except ImportError as error:
        raise ClusterError(
            f"a worker cannot load a module: {error}. {_ENVIRONMENT_REMEDY}"
        ) from None
    except (OSError, CancelledError, distributed.client.ClosedClientError) as error:
        raise ClusterError(
            f"the Dask scheduler was lost ({error}). Run this again: finished tasks are cached."
        ) from None


@contextmanager
def connect_executor(client: object, versions: DependencyChecksums) -> Iterator[DaskExecutor]:
    """Yield an executor for a scheduler's address, or for a `Client`, which is left open."""
    with ExitStack() as stack:
        # The gap statistic's reference data are serialized with their tasks.
        dask_settings = {"distributed.admin.large-graph-warning-threshold": "1TB"}
        stack.enter_context(dask.config.set(dask_settings))
        if isinstance(client, str):
            try:
                new_client = distributed.Client(
                    client, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False
                )
            except (OSError, ValueError) as error:
                raise InputError(
                    f"cannot reach a Dask scheduler at {client}: {error}. Start one with `dask "
                    "scheduler`, and give the address that it prints."
                ) from None
            client = stack.enter_context(new_client)
        if not isinstance(client, distributed.Client):
            kind = type(client).__name__
            raise InputError(f"client: expected a Dask Client or an address, not a {kind}")
        yield DaskExecutor(client, versions)

"""Records the duration and the failure of each stage of a run."""

import time
from collections.abc import Collection, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass, field

from genekin.errors import ClusterError, InputError, PluginError


@dataclass
class RunLog:
    timings: dict[str, float] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    has_plugin_error: bool = False

    @contextmanager
    def measure_time(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        try:
            yield
        finally:
            self.timings[name] = round(self.timings.get(name, 0) + time.perf_counter() - start, 4)

    @contextmanager
    def record_failure(self, name: str) -> Iterator[None]:
        """Time the block and record its exception. I/O, cluster and cancel errors propagate."""
        try:
            with self.measure_time(name):
                yield
        except (OSError, ClusterError, CancelledError):
            raise
        except Exception as error:
            has_user_message = isinstance(error, InputError | PluginError | MemoryError)
            self.failures[name] = (
                (str(error) or "out of memory") if has_user_message else repr(error)
            )
            self.has_plugin_error |= not isinstance(error, InputError)

    def require_results(self, results: Collection[str]) -> None:
        if not results:
            causes = "\n".join(f"{name}: {message}" for name, message in self.failures.items())
            raise (PluginError if self.has_plugin_error else InputError)(causes)

"""Runs jobs in reusable child processes, one job per process at a time.

A job's resource usage is then that of its process, and a crash or a timeout affects only that job.
`multiprocessing` is unsuitable: it imports the user's script again, and Dask's workers are daemonic
processes, which it does not allow to have children.
"""

import gc
import json
import math
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Any

from genekin.errors import ClusterError
from genekin.runtime import parallel

_ENTRY_POINT = (
    "import json, sys; sys.path[:] = json.loads(sys.argv[1]); "
    f"from {__name__} import serve_jobs; serve_jobs()"
)
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
_SIGKILL = 9


@dataclass(frozen=True, eq=False)
class SharedValue:
    """A pickled argument of many jobs. A process retains the one that it last received."""

    key: str
    payload: bytes


@dataclass(frozen=True)
class JobFailure:
    """Replaces the result of a job whose process exited or exceeded the timeout."""

    message: str
    was_killed: bool = False
    """Whether another process sent SIGKILL, as the operating system does when memory runs out."""


class _ChildProcess:
    def __init__(self) -> None:
        self.shared_key: str | None = None
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", _ENTRY_POINT, json.dumps([*map(str, sys.path)])],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | dict.fromkeys(_THREAD_VARIABLES, "1"),
            start_new_session=True,  # only the parent handles Ctrl-C
        )
        self._responses: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        threading.Thread(target=self._receive_responses, daemon=True).start()

    def _receive_responses(self) -> None:
        assert self._process.stdout
        with self._process.stdout as stream:
            while message := _read_message(stream):
                self._responses.put(message)
        self._responses.put(None)

    def call(self, function: bytes, shared: SharedValue | None, timeout: float | None) -> Any:
        """Return the result of the pickled `function`, or a `JobFailure`."""
        assert self._process.stdin
        is_new = shared is not None and shared.key != self.shared_key
        with suppress(OSError):  # the exit status is reported below
            _write_message(self._process.stdin, shared.payload if shared and is_new else b"")
            _write_message(self._process.stdin, function)
        self.shared_key = shared.key if shared else None
        deadline = time.monotonic() + (timeout or math.inf)
        while (remaining_seconds := deadline - time.monotonic()) > 0:
            parallel.stop_if_asked()
            try:
                response = self._responses.get(
                    timeout=min(parallel.POLL_SECONDS, remaining_seconds)
                )
            except queue.Empty:
                continue
            if response is None:
                return _describe_exit(self._process.wait())
            result = pickle.loads(response)
            if isinstance(result, ClusterError):
                raise result
            return result
        return JobFailure(f"exceeded the timeout of {timeout:g} s")

    def terminate(self) -> None:
        assert self._process.stdin
        if self._process.poll() is None and hasattr(os, "killpg"):
            with suppress(OSError):  # its process group includes any program that a plugin started
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.kill()
        self._process.wait()
        with suppress(OSError):
            self._process.stdin.close()


def _describe_exit(status: int) -> JobFailure:
    if status == -_SIGKILL:
        return JobFailure("its process was killed. Lack of memory is the usual cause.", True)
    if status < 0:
        return JobFailure(f"its process crashed: {signal.strsignal(-status)}")
    return JobFailure(f"its process exited with status {status}")


class ProcessPool:
    """Starts a process for each concurrent caller of `run_job`.

    `initializer` is a pickled function of no arguments, which each process calls first.
    """

    def __init__(self, initializer: bytes) -> None:
        self._initializer, self._lock = initializer, threading.Lock()
        self._idle_processes: list[_ChildProcess] = []
        self._is_closed = False

    def run_job(self, function: bytes, shared: SharedValue, timeout: float | None) -> Any:
        """Return the result of the pickled `function` on the shared value, or a `JobFailure`."""
        with self._lock:
            self._idle_processes.sort(key=lambda process: process.shared_key == shared.key)
            idle_process = self._idle_processes.pop() if self._idle_processes else None
        process, is_reusable = idle_process or _ChildProcess(), False
        try:
            if not idle_process and (failure := process.call(self._initializer, None, None)):
                raise ClusterError(f"cannot start a worker: {failure.message}")
            result = process.call(function, shared, timeout)
            is_reusable = not isinstance(result, JobFailure)
            return result
        finally:
            with self._lock:
                if is_reusable and not self._is_closed:
                    self._idle_processes.append(process)
                else:
                    process.terminate()

    def close(self) -> None:
        """Terminate the idle processes, and each other process when its job ends."""
        with self._lock:
            self._is_closed = True
            while self._idle_processes:
                self._idle_processes.pop().terminate()


def _write_message(stream: IO[bytes], message: bytes) -> None:
    stream.writelines([len(message).to_bytes(8, "little"), message])
    stream.flush()


def _read_message(stream: IO[bytes]) -> bytes | None:
    """Return the next message, or `None` at the end of the stream."""
    size = int.from_bytes(header := stream.read(8), "little")
    return message if len(header) == 8 and len(message := stream.read(size)) == size else None


def serve_jobs() -> None:
    """Run the jobs from stdin. It is the main function of a child process."""
    requests, responses = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    # A plugin may read stdin or print.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    messages: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def receive_requests() -> None:
        while (message := _read_message(requests)) is not None:
            messages.put(message)
        os._exit(0)  # the parent has exited, possibly during a job

    threading.Thread(target=receive_requests, daemon=True).start()
    arguments: list[object] = []
    module_count = 0
    while True:
        shared_payload, function_payload = messages.get(), messages.get()
        try:
            if shared_payload:
                arguments.clear()
                arguments.append(pickle.loads(shared_payload))
            del shared_payload
            function = pickle.loads(function_payload)
        except Exception as error:
            result = ClusterError(
                f"a worker cannot load a task: {error!r}. It needs the same plugins and modules."
            )
        else:
            result = function(*arguments)
        sys.stdout.flush()
        _write_message(responses, pickle.dumps(result))
        if module_count != (module_count := len(sys.modules)):
            # A full collection would otherwise scan the libraries' objects, for 50 ms.
            gc.collect()
            gc.freeze()

"""Wraps each call into a plugin, so that it is reproducible and a failure names the plugin."""

import traceback
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from pathlib import Path

from genekin.contract.declarations import Plugin
from genekin.errors import ClusterError, InputError, PluginError
from genekin.runtime import dependencies
from genekin.runtime.parallel import limit_blas_threads

_PROPAGATED_ERRORS = (
    InputError,
    PluginError,
    ClusterError,
    CancelledError,
    MemoryError,
    KeyboardInterrupt,
    GeneratorExit,
)


@contextmanager
def invoke_plugin(plugin: Plugin) -> Iterator[None]:
    """Wrap a call into `plugin`: record the dependency, limit BLAS threads and attribute errors."""
    dependencies.record_dependency((plugin.kind, plugin.name))
    with wrap_plugin_errors(plugin), limit_blas_threads():
        yield


@contextmanager
def wrap_plugin_errors(plugin: Plugin) -> Iterator[None]:
    """Convert any error that is not due to the input or the machine to a `PluginError`."""
    try:
        yield
    except _PROPAGATED_ERRORS:
        raise
    except BaseException as error:  # neither `sys.exit` nor a panic in Rust raises an `Exception`
        frame = traceback.extract_tb(error.__traceback__)[-1]
        cause = (
            f"{type(error).__name__}: {error} ({Path(frame.filename).name}, line {frame.lineno})"
        )
        raise PluginError(f"the {plugin.kind} {plugin.name!r} failed. {cause}") from error

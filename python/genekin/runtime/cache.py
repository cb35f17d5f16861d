"""Caches the results of tasks on disk, one file per task."""

import hashlib
import os
import re
import shutil
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from genekin.runtime import serialization
from genekin.runtime.dependencies import Dependency

MAX_UNUSED_BYTES = 200_000_000
"""The total size of the entries that stay cached although the last run did not use them."""

_ENTRY_NAME = re.compile(r"[0-9a-f]{32}-[0-9a-f]{32}")


class Cache:
    """The cached tasks of one dataset in one installation.

    `scope` is a digest of both. `get_version` returns the current checksum of a plugin's code or of
    a file, or `None` if it has none. `fresh` ignores the entries of earlier runs. `reserve` is the
    disk space, in bytes, to leave free for the result itself.
    """

    def __init__(
        self,
        directory: Path,
        scope: str,
        get_version: Callable[[Dependency], str | None],
        *,
        fresh: bool,
        reserve: float,
    ) -> None:
        self.directory, self.scope, self.get_version = directory, scope, get_version
        self.is_fresh, self.reserved_bytes = fresh, reserve
        self.reused: set[str] = set()
        self.written: set[str] = set()

    def get(self, key: str, classes: Sequence[type]) -> tuple[Any, list[Dependency]] | None:
        """Return a task's result and dependencies; `None` if it is absent, corrupt or stale."""
        name = f"{self.scope}-{key}"
        path = self.directory / name
        if (self.is_fresh and name not in self.written) or not path.is_file():
            return None
        try:
            content = path.read_bytes()
            if content[:32] != _compute_entry_checksum(name, content[32:]):
                return None
            value, versions = serialization.deserialize_value(content[32:], classes)
            if any(self.get_version(dependency) != v for dependency, v in versions.items()):
                return None
        except (OSError, ValueError, TypeError, AttributeError):
            return None
        self.reused.add(name)
        return value, list(versions)

    def put(
        self, key: str, value: object, dependencies: Collection[Dependency], classes: Sequence[type]
    ) -> None:
        """Cache a task's result. A failure, as on a full disk, only costs time in the next run."""
        versions = {dependency: self.get_version(dependency) for dependency in sorted(dependencies)}
        if None in versions.values():
            return
        name = f"{self.scope}-{key}"
        path = self.directory / name
        try:
            payload = serialization.serialize_value((value, versions), classes)
            self.directory.mkdir(exist_ok=True)
            if shutil.disk_usage(self.directory).free - len(payload) < self.reserved_bytes:
                return
            # Overwriting the file would follow a symbolic link.
            path.unlink(missing_ok=True)
            with path.open("xb") as file:
                file.writelines([_compute_entry_checksum(name, payload), payload])
        except (OSError, serialization.NotSerializableError):
            with suppress(OSError):
                path.unlink()
        else:
            self.written.add(name)

    def prune(self) -> None:
        """Delete the oldest unused entries, and all entries of other scopes.

        Those derive from other data, which must not be distributed with the result.
        """
        with suppress(OSError):
            entries = [e for e in os.scandir(self.directory) if _ENTRY_NAME.fullmatch(e.name)]
            available_bytes, used_names = MAX_UNUSED_BYTES, self.reused | self.written
            for entry in sorted(entries, key=lambda e: -e.stat(follow_symlinks=False).st_mtime_ns):
                if entry.name not in used_names:
                    is_reusable = entry.name.startswith(self.scope) and not self.is_fresh
                    if is_reusable:
                        available_bytes -= entry.stat(follow_symlinks=False).st_size
                    if not is_reusable or available_bytes < 0:
                        Path(entry).unlink()


def _compute_entry_checksum(name: str, payload: bytes) -> bytes:
    """Hash `name` too, so that one task's file is invalid under another task's name."""
    hasher = hashlib.sha256(name.encode())
    hasher.update(payload)
    return hasher.digest()

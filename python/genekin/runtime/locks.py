"""Locking that is safe across threads and `fork`."""

import functools
import os
import sys
import threading
from contextlib import nullcontext
from typing import TYPE_CHECKING

__all__ = ["Lock", "cached_property"]

if TYPE_CHECKING or sys.version_info >= (3, 12):
    from functools import cached_property
else:

    class cached_property(functools.cached_property):
        """Omits Python 3.11's class-wide lock, on which threads and forks can deadlock."""

        def __init__(self, compute: object) -> None:
            super().__init__(compute)
            self.lock = nullcontext()


class Lock:
    """A re-entrant lock that `fork` waits for, so that no child process inherits it locked."""

    def __init__(self) -> None:
        self._lock = lock = threading.RLock()
        if hasattr(os, "register_at_fork"):
            release = lock.release
            os.register_at_fork(
                before=lock.acquire, after_in_parent=release, after_in_child=release
            )

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()

"""Commits a finished result to its directory, and modifies no file that genekin did not write.

The new result is written to `NEXT`. Once `JOURNAL` lists the files that it replaces, the move is
committed: the next holder of the lock completes it, and `gk.load` reads from both locations.
"""

import json
import logging
import os
import shutil
from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import filelock

from genekin.errors import InputError, format_list
from genekin.runtime.checksums import compute_file_checksum
from genekin.storage import previous_results
from genekin.storage.json_io import read_json
from genekin.storage.result_directory import JOURNAL, LOCK, NEXT, RECORD, STATE, TASKS

_LOGGER = logging.getLogger("genekin")
# This many consecutive failures, with no other run holding the lock, mean that the path is invalid.
_MAX_LOCK_FAILURES = 100
_MIN_BACKGROUND_FLUSH_BYTES = 1 << 22


@dataclass(frozen=True)
class LockedDirectory:
    """A result directory whose lock this run holds."""

    out: Path
    inputs: Collection[Path]
    config: Path | None

    def require_no_conflicts(self, names: Collection[str]) -> dict[str, str]:
        """Raise if any of `names` may not be written. Return the replaceable files' checksums."""
        old_files = self._find_replaceable_files()

        def has_conflict(name: str) -> bool:
            parents = (self.out / parent for parent in Path(f"{name}x").parents[:-1])
            if any(path.is_symlink() or path.is_file() for path in parents):
                return True
            return (
                not name.endswith("/")
                and os.path.lexists(self.out / name)
                and name not in old_files
            )

        if conflicts := sorted(filter(has_conflict, names)):
            raise _build_conflict_error(self.out, conflicts)
        return old_files

    def _find_replaceable_files(self) -> dict[str, str]:
        """Return the last run's files, except those edited since and this run's inputs."""
        directory, input_paths = self.out.resolve(), {path.resolve() for path in self.inputs}
        try:
            written = dict(read_json(directory / RECORD)["files"])
            written[RECORD] = compute_file_checksum(directory / RECORD)
            # An edited config.yaml that is being run is written again with its edits.
            if self.config and self.config.resolve() == directory / "config.yaml":
                written |= {
                    name: compute_file_checksum(self.config)
                    for name in written
                    if name == "config.yaml"
                }
            return {
                n: written[n]
                for n in _list_unchanged_files(directory, written)
                if directory / n not in input_paths
            }
        except (OSError, ValueError, KeyError, TypeError):
            return {}

    def stage_previous_result(self) -> Path | None:
        """Add the last result to the staged one if they differ, and return its future path.

        Call it within `stage_and_commit`, once the new record is written.
        """
        directory = self.out.resolve()
        if not previous_results.is_result_superseded(directory, directory / NEXT):
            return None
        return self.out / previous_results.stage_result_copy(
            directory, directory / NEXT, self._find_replaceable_files()
        )

    @contextmanager
    def stage_and_commit(self) -> Iterator[Path]:
        """Yield a directory to write into. On success its files replace those of the last run."""
        directory = self.out.resolve()
        try:
            (directory / NEXT).mkdir()
            yield directory / NEXT
            files = [path for path in (directory / NEXT).rglob("*") if path.is_file()]
            old_files = self.require_no_conflicts(
                [path.relative_to(directory / NEXT).as_posix() for path in files]
            )
            (journal_draft := directory / NEXT / ".retiring").write_text(
                json.dumps(old_files), "utf-8"
            )
            _flush_files([*files, journal_draft])
            journal_draft.replace(directory / JOURNAL)
            _move_into_directory(directory, old_files)
        except OSError as error:
            raise OSError(
                f"cannot write the result directory {self.out}: {error.strerror or error}. "
                "Fix that and run again; the earlier result is intact."
            ) from None
        finally:
            with suppress(OSError):
                _recover_transaction(directory)


def _flush_files(paths: Collection[Path]) -> None:
    for path in paths:
        with path.open("rb+") as file:
            os.fsync(file.fileno())


@contextmanager
def flush_in_background(directory: Path) -> Iterator[None]:
    """Flush the large files now in `directory` during the block, to shorten the commit."""
    files = [p for p in directory.rglob("*") if p.stat().st_size >= _MIN_BACKGROUND_FLUSH_BYTES]
    with ThreadPoolExecutor(1) as executor:
        flush = executor.submit(_flush_files, list(filter(Path.is_file, files)))
        yield
    flush.result()  # the operating system reports a write error only once


@contextmanager
def lock_directory(
    out: Path, inputs: Collection[Path], config: Path | None
) -> Iterator[LockedDirectory]:
    """Lock `out`, waiting for any other run, and recover from one that was killed."""
    is_new = not out.exists()
    try:
        directory, lock = _acquire_lock(out)
    except OSError as error:
        cause = "it is a file" if isinstance(error, FileExistsError) else error.strerror
        raise InputError(
            f"cannot write the result directory {out}: {cause}. Choose another."
        ) from None
    try:
        _recover_transaction(directory)
        yield LockedDirectory(out, inputs, config)
    finally:
        with suppress(OSError):
            if list((directory / STATE).iterdir()) == [directory / LOCK]:
                (directory / LOCK).unlink()
                (directory / STATE).rmdir()
                if is_new:
                    directory.rmdir()
        lock.release()


def _acquire_lock(out: Path) -> tuple[Path, filelock.BaseFileLock]:
    """Retry, since a run that wrote nothing may remove the directories while we create them."""
    has_waited, failure_count = False, 0
    while True:
        try:
            out.mkdir(parents=True, exist_ok=True)
            directory = out.resolve()
            if links := [name for name in (STATE, NEXT, TASKS) if (directory / name).is_symlink()]:
                raise _build_conflict_error(out, links)
            lock = filelock.FileLock(directory / LOCK)
            try:
                lock.acquire(blocking=False)
            except filelock.Timeout:
                if not has_waited:
                    _LOGGER.warning("waiting for another run that writes to %s", out)
                has_waited, failure_count = True, 0
                lock.acquire()
            return directory, lock
        # mkdir raises FileExistsError if the existing directory is removed before mkdir checks it.
        except (FileNotFoundError, FileExistsError):
            if (failure_count := failure_count + 1) == _MAX_LOCK_FAILURES:
                raise


def _recover_transaction(directory: Path) -> None:
    """Complete a move that was committed, and discard a result that was not."""
    if (directory / JOURNAL).is_file() and (directory / NEXT / RECORD).is_file():
        try:
            new_files, old_files = (
                read_json(directory / NEXT / RECORD)["files"],
                read_json(directory / JOURNAL),
            )
            # A new file that was moved already may have the checksum of the one it replaced.
            old_files = {
                n: c
                for n, c in old_files.items()
                if n not in new_files or (directory / NEXT / n).exists()
            }
        except (ValueError, KeyError, TypeError, AttributeError):
            raise InputError(f"{directory / STATE} is damaged. Remove it.") from None
        _move_into_directory(directory, _list_unchanged_files(directory, old_files))
    (directory / JOURNAL).unlink(missing_ok=True)
    shutil.rmtree(directory / NEXT, ignore_errors=True)


def _list_unchanged_files(directory: Path, checksums: Mapping[str, str]) -> list[str]:
    """Return the names that are regular files within the directory and match their checksums."""
    return [
        name
        for name, expected_checksum in checksums.items()
        if (path := directory / name).is_file()
        and path.resolve() == path
        and path.is_relative_to(directory)
        and compute_file_checksum(path) == expected_checksum
    ]


def _move_into_directory(directory: Path, old_files: Collection[str]) -> None:
    """Remove the record first and add it last, so that it never describes a mix of two runs."""
    for name in sorted(old_files, key=lambda name: name != RECORD):
        (directory / name).unlink()
    for parent in sorted({p for name in old_files for p in Path(name).parents[:-1]}, reverse=True):
        with suppress(OSError):
            (directory / parent).rmdir()

    def move_path(source: Path, target: Path) -> None:
        if not os.path.lexists(target):
            source.rename(target)
        elif source.is_dir() and target.is_dir() and not target.is_symlink():
            for inner in source.iterdir():
                move_path(inner, target / inner.name)
        else:
            raise _build_conflict_error(directory, [target.relative_to(directory).as_posix()])

    for path in sorted((directory / NEXT).iterdir(), key=lambda path: path.name == RECORD):
        move_path(path, directory / path.name)


def _build_conflict_error(out: Path, names: Collection[str]) -> InputError:
    return InputError(
        f"this run would overwrite {format_list(names)} in {out}, which it reads, or which genekin "
        "did not write in its present state. Choose another result directory, or move the file."
    )

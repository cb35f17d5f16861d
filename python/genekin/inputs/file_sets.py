"""Resolves a directory, a glob pattern or a list of paths to the files that it names."""

import glob
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from genekin.contract.settings import CommandLineValue, format_relative_path, resolve_input_file
from genekin.errors import InputError, format_count

# Deep enough for `project/sample/tool/quant.sf`.
_MAX_DEPTH = 3
# If there is no file at that depth: for `project/sample/outs/matrices/genome/matrix.mtx`.
_FALLBACK_DEPTH = 5
_MAX_FILE_COUNT = 100_000
_RESULT_RECORD = "run.json"


def expand_file_set(matrix: object, base_directory: Path | None) -> list[Path] | None:
    """Return the absolute paths that `matrix` expands to, or `None` if it names a single file.

    Parameters
    ----------
    matrix : object
        A path, a glob pattern, or a list of these.
    base_directory : Path or None
        The directory of the config, from which relative paths start.
    """
    is_list = isinstance(matrix, list | tuple)
    entries = list(matrix) if isinstance(matrix, list | tuple) else [matrix]
    if not entries:
        raise InputError("expected the path of a file, or a list of paths, got an empty list")
    paths: list[Path] = []
    for entry in entries:
        matches = _expand_entry(entry, base_directory)
        if matches is None and not is_list:
            return None
        paths += [resolve_input_file(entry, base_directory)] if matches is None else matches
    return list(dict.fromkeys(paths))


def _expand_entry(entry: object, base_directory: Path | None) -> list[Path] | None:
    if not isinstance(entry, str | os.PathLike):
        return None
    is_from_cwd = isinstance(entry, CommandLineValue)
    start = Path() if base_directory is None or is_from_cwd else base_directory
    pattern = os.path.expanduser(entry)  # noqa: PTH111 - Path's raises on an unknown user
    # Unlike Path's methods, these return False for a name that is too long or not permitted.
    if os.path.isdir(start / pattern):  # noqa: PTH112
        matches = [start / pattern]
    elif os.path.lexists(start / pattern) or glob.escape(pattern) == pattern:
        return None
    else:
        names = glob.glob(pattern, root_dir=start, recursive=True)  # noqa: PTH207 - may be absolute
        matches = [start / name for name in sorted(names)]
    paths = []
    for match in matches:
        has_shallow_file = any(_walk_files(match.absolute(), _MAX_DEPTH))
        depth = _MAX_DEPTH if has_shallow_file else _FALLBACK_DEPTH
        for path in _walk_files(match.absolute(), depth):
            paths.append(path)
            if len(paths) > _MAX_FILE_COUNT:
                raise InputError(
                    f"{entry} has over {format_count(_MAX_FILE_COUNT, 'file')}. Select the "
                    "samples' files with a pattern, such as 'counts/*.txt'."
                )
    if not paths:
        raise InputError(f"there is no file in or matching {start / pattern}")
    return paths


def _walk_files(path: Path, max_depth: int) -> Iterator[Path]:
    """Yield the files under `path`, except hidden ones and those of result directories."""
    try:
        if not path.is_dir():
            yield resolve_input_file(path)
        elif max_depth and not (path / _RESULT_RECORD).exists():
            for child in sorted(path.iterdir()):
                if not child.name.startswith(".") and (child.is_dir() or child.is_file()):
                    yield from _walk_files(child, max_depth - 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def format_file_set(paths: Sequence[Path], directory: Path) -> list[str]:
    """Return `paths` relative to `directory`.

    Symbolic links below the common parent are not resolved, because they may name the samples.
    """
    parent = Path(os.path.commonpath([path.parent for path in paths]))
    return [format_relative_path(path, directory, parent) for path in paths]

"""Keeps a result that a run replaces with a different one, in `previous/<its start time>/`."""

import itertools
import os
import re
import shutil
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from genekin.storage.json_io import read_json
from genekin.storage.result_directory import (
    CONFIG,
    RECORD,
    RENDERED_SUFFIXES,
    STOP_REASON,
    write_config,
)

PREVIOUS_DIRECTORY = "previous"
_NAME_FORMAT, _NAME_PATTERN = "%Y%m%dT%H%M%SZ", re.compile(r"\d{8}T\d{6}Z(-\d+)?")
# These config keys affect no table.
_PRESENTATION_KEYS = ("report", "figures")


def get_input_base_directory(directory: Path) -> Path:
    """Return the directory that a config in `directory` resolves its relative paths against.

    A previous result is kept unmodified, so its paths start from its original directory.
    """
    resolved = directory.resolve()
    is_previous = (
        resolved.parent.name == PREVIOUS_DIRECTORY
        and _NAME_PATTERN.fullmatch(resolved.name)
        and (resolved / RECORD).is_file()
    )
    return resolved.parents[1] if is_previous else directory


def is_result_superseded(directory: Path, staging: Path) -> bool:
    """Return whether `directory` has a result, and the one in `staging` differs from it.

    They differ if a setting, an input or a table does, or if a file would be removed.
    """
    new_record = read_json(staging / RECORD)
    try:
        old_record = read_json(directory / RECORD)
        return STOP_REASON not in old_record and (
            _get_settings(old_record) != _get_settings(new_record)
            or old_record["inputs"] != new_record["inputs"]
            or not old_record["files"].keys() <= new_record["files"].keys()
            or any(
                checksum != new_record["files"][name]
                for name, checksum in old_record["files"].items()
                if name != CONFIG and not name.endswith(RENDERED_SUFFIXES)
            )
        )
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return False


def _get_settings(record: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in record["config"].items() if key not in _PRESENTATION_KEYS}


def stage_result_copy(directory: Path, staging: Path, replaced_files: Mapping[str, str]) -> Path:
    """Copy the result in `directory` into `staging`, and return the copy's relative path.

    The copy is thus committed with the new result. `replaced_files` has the checksum of each file
    that the commit removes; those are hard-linked where the file system allows it.
    """
    record = read_json(directory / RECORD)
    relative_path = _select_unused_path(directory, record.get("started"))
    for name in [*record["files"], RECORD]:
        source, target = directory / name, staging / relative_path / name
        if not (
            source.is_file() and source.resolve() == source and source.is_relative_to(directory)
        ):
            continue
        target.parent.mkdir(parents=True, exist_ok=True)
        if name == CONFIG and replaced_files.get(name) not in (None, record["files"][name]):
            # The user edited this file into the config of the new run.
            write_config(record["config"], record.get("decisions", []), target.parent)
            continue
        if name in replaced_files and os.access(source, os.W_OK):
            with suppress(OSError):
                target.hardlink_to(source)
                continue
        shutil.copyfile(source, target)
    return relative_path


def _select_unused_path(directory: Path, start_time: object) -> Path:
    try:
        stem = datetime.fromisoformat(str(start_time)).strftime(_NAME_FORMAT)
    except ValueError:
        stem = datetime.now(UTC).strftime(_NAME_FORMAT)
    names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    paths = (Path(PREVIOUS_DIRECTORY, name) for name in names)
    return next(path for path in paths if not os.path.lexists(directory / path))

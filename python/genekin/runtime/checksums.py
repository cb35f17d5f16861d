"""Computes checksums of files and of a plugin's code, and lists the installed packages."""

import hashlib
import importlib.util
import os
import re
import sys
import sysconfig
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from genekin.errors import InputError

LOADED_NS = time.time_ns()
"""The approximate time at which the framework was imported."""

# A literal first character is searched for several times faster than `^`.
_IMPORT_STATEMENT = re.compile(
    rb"\n[ \t]*(?:from[ \t]+(\w+)[\w.]*[ \t]+import\b|import[ \t]+([\w., \t]+))"
)
_CODE_SUFFIXES = (".py", ".so", ".pyd", ".dll", ".dylib")
# A package's data files are hashed by content up to this size, and by modification time above it.
_MAX_HASHED_DATA_BYTES = 1 << 24


def compute_file_checksum(path: Path) -> str:
    """Return the SHA-256 checksum of a file, with the prefix `sha256:`."""
    try:
        with path.open("rb") as file:
            return "sha256:" + hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def compute_code_checksum(module: str, loaded_ns: int) -> str | None:
    """Hash the whole package of `module`, and its imports from outside site-packages.

    Return `None` if it has no file, or if its code was modified after `loaded_ns`: the running code
    then differs from the files.
    """
    hasher, root_package = hashlib.sha256(), module.partition(".")[0]
    visited, pending = {root_package, "genekin", *sys.stdlib_module_names}, [root_package]
    while pending:
        name = pending.pop()
        files = list(_list_package_files(name, include_installed=name == root_package))
        if name == root_package and not files:
            return None
        for label, path in files:
            try:
                with open(path, "rb", buffering=0) as file:  # noqa: PTH123 - pathlib triples the time
                    stat, is_code = os.fstat(file.fileno()), path.endswith(_CODE_SUFFIXES)
                    is_hashed = is_code or stat.st_size <= _MAX_HASHED_DATA_BYTES
                    content = file.read() if is_hashed else b""
            except OSError:
                return None
            if is_code and stat.st_mtime_ns > loaded_ns:
                return None
            modified_ns = stat.st_mtime_ns if len(content) < stat.st_size else 0
            hasher.update(f"{label!r} {stat.st_size} {modified_ns}".encode())
            hasher.update(content)
            if path.endswith(".py"):
                pending += sorted(imported := set(_find_imported_packages(content)) - visited)
                visited |= imported
    return hasher.hexdigest()[:32]


def _find_imported_packages(source: bytes) -> Iterator[str]:
    for from_clause, import_list in set(_IMPORT_STATEMENT.findall(b"\n" + source)):
        if from_clause:
            yield from_clause.decode()
            continue
        for module in import_list.decode().split(","):
            yield from re.findall(r"\w+", module)[:1]


def _list_package_files(name: str, *, include_installed: bool) -> Iterator[tuple[str, str]]:
    """Yield a label and the path for each file of a top-level module or package."""
    try:
        spec = None if name == "__main__" else importlib.util.find_spec(name)
    except (ImportError, ValueError):
        return
    if spec is None:
        return
    directories = [Path(location) for location in spec.submodule_search_locations or ()]
    locations = directories or ([Path(spec.origin)] if spec.origin and spec.has_location else [])
    if not include_installed and all(map(_is_installed, locations)):
        return
    if not directories:
        yield from ((name, str(path)) for path in locations)
    for directory in directories:
        for parent, subdirectories, file_names in os.walk(directory):
            subdirectories[:] = sorted(
                n for n in subdirectories if n != "__pycache__" and not n.startswith(".")
            )
            prefix = Path(name, Path(parent).relative_to(directory)).as_posix()
            for file_name in sorted(file_names):
                if not file_name.startswith("."):
                    yield f"{prefix}/{file_name}", f"{parent}{os.sep}{file_name}"


def _is_installed(path: Path) -> bool:
    site_directories = {"site-packages", "dist-packages"} & set(path.parts)
    return bool(site_directories) or path.is_relative_to(sysconfig.get_path("stdlib"))


def list_installed_packages() -> list[str]:
    """Return Python's version, and the name and version of each importable distribution."""
    versions = {sys.version}
    for directory in sys.path:
        with suppress(OSError):
            entries = os.scandir(directory or ".")
            versions |= {e.name for e in entries if e.name.endswith((".dist-info", ".egg-info"))}
    return sorted(versions)

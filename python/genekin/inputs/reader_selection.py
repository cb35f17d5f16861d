"""Finds the reader of a file, or of a set of files."""

from collections.abc import Sequence
from pathlib import Path

from genekin.contract.declarations import Reader, Simulation
from genekin.contract.invocation import invoke_plugin
from genekin.contract.registry import get_registry
from genekin.data.raw_table import RawTable
from genekin.data.source import Source
from genekin.errors import InputError, format_count, format_list


def select_files(paths: Sequence[Path], format_name: str | None) -> tuple[Reader, list[Path]]:
    """Return the first reader that accepts some of `paths`, and those paths."""
    sources = [Source(path) for path in paths]
    readers = (
        [get_registry().get(Reader, format_name)]
        if format_name
        else get_registry().list_plugins(Reader)
    )
    if format_name and not readers[0].select_files:
        raise InputError(f"{format_name} reads one file. Remove `format`, or give one file.")
    for reader in sorted(readers, key=lambda reader: reader.fallback):
        with invoke_plugin(reader):
            if reader.select_files and (selected := reader.select_files(sources)):
                return reader, [source.path for source in selected]
    raise InputError(
        f"found no per-sample count file among {format_count(len(paths), 'file')}: "
        f"{format_list(path.name for path in paths)}. Give one file that has the whole matrix, or "
        "files that each have gene ids and one sample's values. Pass a sample sheet in the "
        "option `samples` (--samples)."
    )


def list_companion_files(plugin: Reader | Simulation, paths: Sequence[Path]) -> list[Path]:
    if not isinstance(plugin, Reader) or plugin.companion_files is None:
        return []
    with invoke_plugin(plugin):
        return [other for path in paths for other in plugin.companion_files(Source(path))]


def detect_reader(source: Source) -> Reader:
    """Return the first reader that recognizes `source`, trying fallback readers last."""
    for reader in sorted(get_registry().list_plugins(Reader), key=lambda reader: reader.fallback):
        with invoke_plugin(reader):
            if reader.recognises and reader.recognises(source):
                return reader
    if not source.read(1):
        raise InputError(f"{source.name} is empty")
    formats = ", ".join(get_registry().list_names(Reader))
    raise InputError(
        f"{source.name} is neither text nor in a binary format that genekin reads "
        f"({formats}). Export it as tab-separated text."
    )


def read_raw_table(source: Source) -> RawTable:
    """Read an auxiliary table, such as a sample sheet, without interpreting its fields.

    Parameters
    ----------
    source : Source
        A file in any format that stores a generic table, such as delimited text or a workbook.

    Returns
    -------
    RawTable
        The fields of the table.

    Raises
    ------
    InputError
        If the file is empty or unreadable, or its format stores no generic table.
    """
    reader = detect_reader(source)
    if reader.cells is None:
        raise InputError(f"{source.name} is a {reader.name} file, but a generic table is required")
    with invoke_plugin(reader):
        return reader.cells(source)

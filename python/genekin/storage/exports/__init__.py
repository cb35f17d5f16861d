"""Exports a result in the formats of other tools."""

import math
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Literal, TypeAlias

from genekin.clustering.result import Result
from genekin.errors import InputError, format_list, format_unknown_name
from genekin.storage import tsv
from genekin.storage.exports import cytoscape, gsea, newick, treeview, workbook
from genekin.storage.exports.text import Files

Formats: TypeAlias = tuple[str, ...] | Literal["auto"]

_WRITERS: dict[str, Callable[[Result], Files]] = {
    "treeview": treeview.build_treeview_files,
    "newick": newick.build_newick_files,
    "gct": gsea.build_gct_files,
    "gmt": gsea.build_gmt_files,
    cytoscape.FORMAT: cytoscape.build_cytoscape_files,
}
_FORMATS = (*_WRITERS, workbook.FORMAT)
_SYNONYMS = dict.fromkeys(("cdt", "gtr", "atr", "kgg"), "treeview") | {
    "nwk": "newick",
    "excel": workbook.FORMAT,
}
NAMES = (*_FORMATS, *_SYNONYMS)
# Each of these repeats the matrix, so `auto` skips them above this many values.
_MATRIX_FORMATS, _MAX_AUTO_VALUES = ("treeview", "gct"), 2_000_000


def export(
    result: Result,
    folder: "str | os.PathLike[str]",
    formats: str | Iterable[str] = "all",
    *,
    name: str = "clusters",
) -> list[Path]:
    """Write a result in the formats of other tools. No file is overwritten.

    Parameters
    ----------
    result : Result
        The result, at the k to write.
    folder : str or path-like
        The output directory, which is created if necessary.
    formats : str or iterable of str
        "all", or any of "treeview", "newick", "gct", "gmt", "cytoscape" and "xlsx".
    name : str
        The prefix of the file names.

    Returns
    -------
    list of Path
        The files written.

    Raises
    ------
    InputError
        If a format is unknown, or a file exists or cannot be written.
    """
    if not isinstance(result, Result):
        raise InputError(f"expected a result of gk.cluster, not a {type(result).__name__}")
    format_names = parse_formats(formats)
    if format_names == ("newick",) and result.tree is None and result.column_tree is None:
        raise InputError(f"{result.algorithm} builds no tree to write as Newick")
    if format_names == (cytoscape.FORMAT,) and not cytoscape.has_network(result):
        raise InputError(f"{result.algorithm} builds no network to write for Cytoscape")
    try:
        return write_exports(result, Path(folder), name, format_names)
    except OSError as error:
        raise InputError(f"cannot write {error.filename or folder}: {error.strerror}") from None


def parse_formats(setting: object) -> Formats:
    """Parse `auto`, `all`, `none`, or one or several format names."""
    if setting is None:
        return "auto"
    parts = setting.split(",") if isinstance(setting, str) else setting
    words = [str(w).strip().casefold() for w in (parts if isinstance(parts, Iterable) else [parts])]
    if words == ["auto"]:
        return "auto"
    if words in (["all"], ["true"], ["none"], ["false"]):
        return _FORMATS if words[0] in ("all", "true") else ()
    names = tuple(dict.fromkeys(_SYNONYMS.get(word, word) for word in words))
    if unknown_names := [name for name in names if name not in _FORMATS]:
        raise InputError(
            format_unknown_name("format", unknown_names[0], [*_FORMATS, "auto", "all", "none"])
        )
    return names


def _list_default_formats(result: Result) -> tuple[str, ...]:
    """Return the formats of `auto`. Those that repeat the matrix need a small one, of genes."""
    data = result.data
    has_components = data.components is not None or data.scale == "embedding"
    exports_matrix = math.prod(data.shape) <= _MAX_AUTO_VALUES and not has_components
    return tuple(name for name in _WRITERS if exports_matrix or name not in _MATRIX_FORMATS)


def write_exports(
    result: Result, directory: Path, name: str, formats: Formats, *, with_workbook: bool = True
) -> list[Path]:
    """Write the files. A run has one workbook for all results, and so turns `with_workbook` off."""
    if formats == "auto":
        formats = _list_default_formats(result)
    files = {
        directory / f"{name}{suffix}": lines
        for format_name in formats
        if format_name in _WRITERS
        for suffix, lines in _WRITERS[format_name](result).items()
    }
    workbook_paths = [directory / f"{name}.xlsx"] * (with_workbook and workbook.FORMAT in formats)
    if existing_paths := [path for path in [*files, *workbook_paths] if path.exists()]:
        raise InputError(
            f"this would overwrite {format_list(existing_paths)}. Choose another directory or name."
        )
    for path, lines in files.items():
        directory.mkdir(parents=True, exist_ok=True)
        tsv.write_lines(path, lines, "x")
    for path in workbook_paths:
        directory.mkdir(parents=True, exist_ok=True)
        workbook.write_workbook(path, {name: result})
    return [*files, *workbook_paths]

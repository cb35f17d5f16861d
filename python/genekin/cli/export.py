"""Implements `genekin export`, which writes a stored result in the formats of other tools."""

from argparse import Namespace

from genekin.cli.console import CommandOutput
from genekin.errors import InputError, format_count, format_unknown_name
from genekin.storage.exports import cytoscape, export, parse_formats
from genekin.storage.result_directory import load


def execute_export(options: Namespace) -> CommandOutput:
    formats, run = parse_formats(options.formats), load(options.directory)
    if options.analysis is not None and options.analysis not in run:
        raise InputError(format_unknown_name("analysis", options.analysis, list(run)))
    names = list(run) if options.analysis is None else [options.analysis]
    if formats == (cytoscape.FORMAT,):
        # If no analysis has a network, `export` reports it.
        names = [name for name in names if cytoscape.has_network(run[name])] or names
    paths = [path for name in names for path in export(run[name], options.out, formats, name=name)]
    summary = f"Wrote {format_count(len(paths), 'file')} to {options.out}."
    return CommandOutput([summary], {"files": [str(path) for path in paths]})

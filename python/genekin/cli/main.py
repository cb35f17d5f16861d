"""Parses the arguments and sets the exit status. Heavy imports wait until a command runs."""

import argparse
import atexit
import gc
import importlib
import io
import sys
import warnings
from collections.abc import Sequence
from contextlib import nullcontext
from typing import NoReturn

from genekin.cli import console
from genekin.cli.console import CommandOutput, build_error_output

_COMMAND_MODULES = {
    "export": "export",
    "benchmark": "benchmark",
    "compare": "compare",
    "check": "check",
    "simulate": "simulate",
}
"""The module of each command that is not in `commands`."""
_RESUME_HINT = ". Run the same command again to resume from the finished tasks."
_MATRIX_COMMANDS = ("auto", "inspect")
_ROLE_FLAGS = {
    "condition": "the sample sheet's column of conditions, or several as a,b",
    "time": "the sample sheet's column of times",
    "batch": "the sample sheet's column of technical batches, or none",
    "subject": "the sample sheet's column of repeatedly sampled donors, or none",
    "covariate": "the sample sheet's numeric columns to adjust for, as a,b, or none",
    "ignore": "the sample sheet's columns to omit from the design, as a,b",
}


class _UsageExit(SystemExit):
    """The exit that follows a usage error, with its message for `--json`."""

    def __init__(self, message: str) -> None:
        super().__init__(2)
        self.message = message


class _ArgumentParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        try:
            super().error(message)
        except SystemExit:
            raise _UsageExit(message) from None


def build_parser(command: str | None = None) -> argparse.ArgumentParser:
    """Return the parser, with the flags of plugins' settings if `command` has such flags."""
    parser = _ArgumentParser(
        prog="genekin",
        description="Cluster gene-expression matrices: which method, how many clusters, "
        "and are they real?",
        epilog="Exit status: 0 success, 2 invalid input, 1 any other failure.",
    )
    parser.add_argument("--version", action="store_true", help="show the version and exit")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")

    def add_command(name: str, summary: str) -> argparse.ArgumentParser:
        subparser = commands.add_parser(name, help=summary, description=summary.capitalize() + ".")
        output = subparser.add_argument_group("output")
        output.add_argument("--json", action="store_true", help="print one JSON object on stdout")
        output.add_argument(
            "-q", "--quiet", action="store_true", help="print only errors, and the JSON of --json"
        )
        return subparser

    auto = add_command("auto", "preprocess a raw matrix, and test whether it contains clusters")
    run = add_command("run", "run a config and write its result directory")
    check = add_command("check", "check a config and its data, without clustering")
    reproduce = add_command("reproduce", "rerun a result directory, and list the differences")
    benchmark = add_command("benchmark", "score and rank analyses on many data sets")
    compare = add_command("compare", "list the differences between two results")
    export = add_command("export", "write a stored result in the formats of other tools")
    export.add_argument("directory", metavar="DIR", help="a result directory; it is not modified")
    export.add_argument(
        "formats",
        nargs="+",
        metavar="FORMAT",
        help="treeview, newick, gct, gmt, cytoscape, xlsx or all",
    )
    export.add_argument("--analysis", metavar="NAME", help="the analysis to write; default: all")
    export.add_argument(
        "--out", default="export", metavar="DIR", help="the output directory; default: export"
    )
    inspect = add_command("inspect", "show how a matrix file is parsed, and summarize its contents")

    def add_set_option(subparser: argparse.ArgumentParser, help_text: str) -> None:
        subparser.add_argument(
            "--set", action="extend", nargs="+", default=[], metavar="KEY=VALUE", help=help_text
        )

    simulate = add_command("simulate", "write a simulated experiment with known classes to files")
    simulate.add_argument(
        "design",
        metavar="DESIGN",
        help="time_course, cohort, single_cells or another simulation that `genekin plugins` lists",
    )
    simulate.add_argument(
        "--out", default=".", metavar="DIR", help="the output directory; default: the current one"
    )
    add_set_option(simulate, "a setting of the design, such as genes=2000")
    for subparser in run, check, benchmark:
        subparser.add_argument("config", metavar="CONFIG", help="a YAML file")
        add_set_option(
            subparser, "override a setting, such as data.matrix=FILE or cluster.NAME.k=5"
        )
    for name, metavar in ("first", "A"), ("second", "B"):
        compare.add_argument(
            name, metavar=metavar, help="a result directory, or DIR/ANALYSIS for one analysis"
        )
    reproduce.add_argument(
        "directory", metavar="DIR", help="a result directory; it is not modified"
    )
    add_set_option(reproduce, "set the new path of an input, such as data.matrix=FILE")
    for subparser in auto, inspect:
        subparser.add_argument(
            "matrix",
            nargs="+",
            metavar="MATRIX",
            help="a table; or per-sample count files, their directory or a pattern",
        )
        subparser.add_argument(
            "--transpose",
            action=argparse.BooleanOptionalAction,
            help="whether the samples are in rows; by default it is detected",
        )
        subparser.add_argument("--samples", metavar="SHEET", help="a sample sheet to join")
        for role, help_text in _ROLE_FLAGS.items():
            subparser.add_argument(f"--{role}", metavar="COLUMN", help=help_text)
        subparser.add_argument("--control", metavar="NAME", help="the reference condition")
        subparser.add_argument("--classes", metavar="FILE", help="known classes to join")
        subparser.add_argument("--id", metavar="COLUMN", help="the column of gene ids")
        subparser.add_argument(
            "--columns", nargs="+", metavar="COLUMN", help="the samples' columns"
        )
        add_set_option(subparser, "any other key of a config's data section, such as sheet=2")
    auto.add_argument(
        "--axis",
        help="the axis to cluster: genes, or samples (the default for h5ad, 10x and Matrix Market)",
    )
    auto.add_argument("--gene-sets", metavar="GMT", help="gene sets, for enrichment")
    auto.add_argument(
        "--scale", help="counts, linear, log or embedding, to override the inferred scale"
    )
    auto.add_argument(
        "--normalize", help="stable_genes, median, residual or none; by default it is inferred"
    )
    auto.add_argument("--outliers", help="exclude (the default) or keep outlying samples")
    auto.add_argument("--swaps", help="on swapped samples: stop (the default), exclude or keep")
    for subparser in auto, simulate:
        subparser.add_argument(
            "--seed", default="1", metavar="N", help="the random seed; default: 1"
        )
    auto.add_argument(
        "--recipe", default="auto", metavar="NAME", help="the recipe plugin; default: auto"
    )
    for subparser in auto, run, benchmark:
        subparser.add_argument(
            "--out",
            default="benchmark_results" if subparser is benchmark else "results",
            metavar="DIR",
            help="the result directory; default: %(default)s",
        )
        subparser.add_argument(
            "--fresh", action="store_true", help="ignore the tasks cached in DIR"
        )
        subparser.add_argument(
            "--report",
            action=argparse.BooleanOptionalAction,
            help="whether to write the report, its figures and the workbook, besides the tables",
        )
    for subparser in auto, run, reproduce, benchmark:
        subparser.add_argument("--scheduler", metavar="ADDRESS", help="fit on this Dask cluster")
        subparser.add_argument(
            "--threads", type=int, metavar="N", help="the thread count; default: all available"
        )
    plugins = add_command("plugins", "list the installed plugins, or describe one")
    plugins.add_argument("name", nargs="?", metavar="NAME")
    plugins.add_argument("--markdown", action="store_true", help="write reference pages")
    add_command("schema", "print the schema of configs, for completion in editors")
    new_plugin = add_command("new-plugin", "write a package with a working plugin and its tests")
    new_plugin.add_argument(
        "name", metavar="NAME", help="the name of the plugin and of its new directory"
    )
    kinds = "algorithm", "metric", "validator", "transform", "reader"
    new_plugin.add_argument(
        "--kind", choices=kinds, default=kinds[0], type=str.casefold, help="default: algorithm"
    )
    if command in _MATRIX_COMMANDS:
        from genekin.cli.setting_flags import add_setting_flags

        add_setting_flags(commands.choices[command], includes_recipes=command == "auto")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command in `arguments`, by default `sys.argv`, and return the exit status."""
    is_dedicated_process = arguments is None
    arguments = sys.argv[1:] if arguments is None else arguments
    command = arguments[0] if arguments else None
    try:
        if command in _MATRIX_COMMANDS:
            _load_plugins(is_dedicated_process)
    except KeyboardInterrupt:
        output = build_error_output("interrupted", 1)
        console.print_output(output, is_json="--json" in arguments, is_quiet=False)
        return output.exit_status
    parser = build_parser(command)
    try:
        options, unknown_arguments = parser.parse_known_args(arguments)
        if unknown_arguments:
            parser.error(_format_unknown_arguments(unknown_arguments, options))
    except _UsageExit as usage_exit:
        if "--json" in arguments:
            console.print_json(build_error_output(usage_exit.message, 2))
        raise
    if options.version:
        from genekin._core import __version__

        print(f"genekin {__version__}")
        return 0
    if options.command is None:
        parser.print_help()
        return 2
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for ids that it cannot encode
    try:
        with (
            console.redirect_stdout_to_stderr(includes_descriptor=is_dedicated_process)
            if options.json or options.quiet
            else nullcontext()
        ):
            output = _execute_command(options, is_dedicated_process)
    except Exception as error:
        if options.json:
            console.print_json(build_error_output(f"internal error: {error!r}", 1))
        raise
    try:
        console.print_output(output, is_json=options.json, is_quiet=options.quiet)
    except OSError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    return output.exit_status


def _format_unknown_arguments(arguments: Sequence[str], options: argparse.Namespace) -> str:
    message = f"unrecognized arguments: {' '.join(arguments)}."
    if options.command is None:
        return message
    if not arguments[0].startswith("-"):
        message += " Quote a value that contains spaces."
    return f"{message} `genekin {options.command} --help` lists the options."


def _execute_command(options: argparse.Namespace, is_dedicated_process: bool) -> CommandOutput:
    """Return the command's output, or that of an expected error."""
    from genekin.errors import ClusterError, GenekinWarning, InputError, PluginError

    try:
        if is_dedicated_process:
            _import_commands()
        module_name = _COMMAND_MODULES.get(options.command, "commands")
        commands = importlib.import_module(f"genekin.cli.{module_name}")

        with warnings.catch_warnings():
            # Each command returns its warnings in its output.
            warnings.simplefilter("ignore", Warning if options.quiet else GenekinWarning)
            execute_command = getattr(commands, f"execute_{options.command.replace('-', '_')}")
            output: CommandOutput = execute_command(options)
        return output
    except (InputError, PluginError, ClusterError, OSError, MemoryError) as error:
        exit_status = 2 if isinstance(error, InputError) else 1
        return build_error_output(str(error) or "out of memory", exit_status)
    except KeyboardInterrupt:
        is_resumable = options.command in ("run", "auto", "benchmark")
        return build_error_output("interrupted" + _RESUME_HINT * is_resumable, 1)


def _load_plugins(is_dedicated_process: bool) -> None:
    """Load the plugins before the arguments are parsed."""
    with console.redirect_stdout_to_stderr(includes_descriptor=is_dedicated_process):
        if is_dedicated_process:
            _import_commands()
        _discover_plugins()


def _discover_plugins() -> None:
    from genekin.contract.registry import get_registry

    with warnings.catch_warnings(action="ignore"):  # each command reports the load errors
        get_registry()


def _import_commands() -> None:
    """Import the commands and plugins without garbage collection, in a dedicated process only.

    Scanning the libraries' objects, during the import and again at exit, would take a sixth of a
    small run.
    """
    gc.disable()
    try:
        importlib.import_module("genekin.cli.commands")
        _discover_plugins()
    finally:
        gc.freeze()
        gc.enable()
    # At the default of 700, building a figure triggers full collections of 0.1 s each.
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)

"""Reruns the config of a result directory, and compares the results."""

import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from genekin import _core
from genekin.clustering import task_runner
from genekin.contract.settings import format_relative_path
from genekin.errors import InputError, format_count, format_list
from genekin.pipeline import runner, table_diff
from genekin.pipeline.config import Config
from genekin.pipeline.execution import execute_analyses
from genekin.pipeline.provenance import collect_provenance
from genekin.pipeline.run_log import RunLog
from genekin.runtime import parallel
from genekin.runtime.checksums import compute_file_checksum
from genekin.storage import dataset_io, result_directory
from genekin.storage.json_io import FIRST_ESCAPED_FORMAT, FileLocator
from genekin.storage.previous_results import get_input_base_directory
from genekin.storage.quality_io import DETAILS_FILE, TABLE_FILE
from genekin.storage.result_directory import RENDERED_SUFFIXES, Run

# These record the inputs and the settings, which are compared separately.
_METADATA_FILES = ("config.yaml", "data.json", "result.json", DETAILS_FILE, dataset_io.ARCHIVE_FILE)


@dataclass(frozen=True)
class Reproduction:
    """The differences between a result directory and its rerun, as `reproduce` returns them.

    `str()` gives the text that `genekin reproduce` prints.

    Attributes
    ----------
    inputs, results, software : list of str
        One sentence for each difference in the input files, the tables and the software.
    compared : int
        The number of compared files.
    is_older_format : bool
        Whether the tables were compared by content instead of byte for byte.
    """

    inputs: list[str]
    """The input files whose checksum has changed."""
    results: list[str]
    """The labels, scores and tables that differ from those in the directory."""
    software: list[str]
    """Other changes, such as a plugin's version. They do not affect `identical`."""
    compared: int
    """The number of compared files."""
    is_older_format: bool = False
    """Whether the directory has an older result format, whose tables are compared by content."""

    @property
    def identical(self) -> bool:
        """Whether both the inputs and the results are unchanged."""
        return not (self.inputs or self.results)

    def __str__(self) -> str:
        method = "in every stored column" if self.is_older_format else "byte for byte"
        summary = f"all {format_count(self.compared, 'table')} came out the same, {method}."
        lines = [f"Identical: {summary}" if self.identical else "Not reproduced."]
        for heading, differences in (
            ("Inputs that differ", self.inputs),
            ("Results that differ", self.results),
            ("Changes in the software", self.software),
        ):
            lines += [f"{heading}:", *(f"- {line}" for line in differences)] if differences else []
        return "\n".join(lines + [f"Even so, {summary}"] * bool(self.inputs and not self.results))


def reproduce(
    path: "str | os.PathLike[str]",
    *,
    overrides: Sequence[str] = (),
    threads: int | None = None,
    client: Any = None,
) -> Reproduction:
    """Rerun a result directory in a temporary directory, and compare the two.

    Parameters
    ----------
    path : path
        The result directory, which is not modified. Its inputs are resolved relative to it.
    overrides : sequence of str, optional
        Config overrides for inputs that have moved, such as `"data.matrix=other/m.tsv"`.
    threads : int, optional
        The maximum thread count. By default, all that the process may use.
    client : distributed.Client or str, optional
        A Dask client, or a scheduler's address, to run the fits on.

    Returns
    -------
    Reproduction
        Whether the rerun is `identical`, and otherwise what differs.

    Raises
    ------
    InputError
        If `path` is not a result directory, or if an input file or a plugin is missing.
    ClusterError
        If the Dask cluster fails.
    """
    directory, versions, log = Path(path), task_runner.DependencyChecksums(), RunLog()
    with result_directory.open_result_directory(directory) as (record, resolve_file):
        raw_config, name = dict(record["config"]), str(directory / result_directory.RECORD)
    if record.get(result_directory.SAVED_FROM_PYTHON):
        raise InputError(
            f"{directory} was written by Result.save, and has no input files to rerun. "
            "Run the Python code that computed it, or use gk.run with a config."
        )
    base_directory = get_input_base_directory(directory)
    try:
        config = Config.load(raw_config, overrides, base_directory, name)
    except InputError as error:
        raise InputError(
            f"{error}\nTo be rerun, {directory} needs its plugins, and its inputs at their "
            "original relative paths. For a moved input, use --set data.matrix=FILE."
        ) from None
    resolved_config, files = config.dump(base_directory)
    with result_directory.open_result_directory(directory):
        inputs = list(_compare_inputs(record["inputs"], files, base_directory))
        software = list(_compare_software(record, collect_provenance(config, versions)))
    with (
        parallel.configure_execution(threads),
        tempfile.TemporaryDirectory(prefix="genekin-") as temporary_directory,
    ):
        with runner.connect_executor(client, versions) as executor:
            try:
                prepared, _ = runner.prepare_run(
                    config, None, executor.min_worker_bytes if executor else None
                )
                data = prepared.shared
                context = task_runner.ExecutionContext(data, versions, None, executor)
                results, scores = execute_analyses(config, prepared, context, base_directory, log)
            except InputError as error:
                if not inputs:
                    raise
                return Reproduction(inputs, [f"the run now fails: {error}"], software, 0)
        # A result directory from before sample quality was assessed has no such table.
        quality = prepared.quality if TABLE_FILE in record.get("files", ()) else None
        rerun = Run(directory, results, scores, data, resolved_config, {}, quality)
        runner.write_tables(config, rerun, Path(temporary_directory), log)
        if record["format"] < dataset_io.FIRST_BINARY_FORMAT:
            dataset_io.write_format_2_matrices(data, Path(temporary_directory))
        with result_directory.open_result_directory(directory):
            names, failures = (
                _list_compared_files(record, Path(temporary_directory)),
                _describe_new_failures(record, log.failures),
            )
            differences = [
                *failures,
                *_compare_results(record, resolve_file, Path(temporary_directory), names),
            ]
    return Reproduction(
        inputs, differences, software, len(names), record["format"] < result_directory.FORMAT
    )


def _compare_inputs(
    recorded: Mapping[str, str], files: Sequence[Path], directory: Path
) -> Iterator[str]:
    for path in files:
        name, current = format_relative_path(path, directory), compute_file_checksum(path)
        if name in recorded and recorded[name] != current:
            yield f"{name} has the checksum {current}, and had {recorded[name]}"
        elif current not in recorded.values():
            yield f"{name} has the checksum {current}, which none of {format_list(recorded)} had"


def _compare_software(record: Mapping[str, Any], current: Mapping[str, Any]) -> Iterator[str]:
    if record["genekin"] != _core.__version__:
        yield f"genekin is version {_core.__version__}, and was {record['genekin']}"
    if record["format"] < result_directory.FORMAT:
        yield (
            f"the result format is {result_directory.FORMAT}, and was {record['format']}: "
            "escaped text, and files and columns that only the rerun has, are not differences"
        )
    recorded_plugins = {(plugin["kind"], plugin["name"]): plugin for plugin in record["plugins"]}
    changes: dict[str, list[str]] = {}
    for plugin in current["plugins"]:
        if recorded := recorded_plugins.get((plugin["kind"], plugin["name"])):
            previous, package = (
                f"{p['package']} {p['version']}".strip() for p in (recorded, plugin)
            )
            if previous != package:
                change = f"now from {package}, and then from {previous}"
            elif recorded.get("code", plugin["code"]) != plugin["code"]:
                change = f"{package} has other code under the same version"
            else:
                continue
            changes.setdefault(change, []).append(f"the {plugin['kind']} {plugin['name']}")
    yield from (f"{format_list(names, 20)}: {change}" for change, names in changes.items())
    for part, previous in record["machine"].items():
        if part != "threads" and (value := current["machine"].get(part, previous)) != previous:
            line = f"{part.replace('_', ' ')} is {value}, and was {previous}"
            can_match = part == "instruction_set" and (previous, value) == ("avx2", "avx512")
            yield (
                line
                + f". To match it, set {parallel.INSTRUCTION_SET_VARIABLE}={previous}" * can_match
            )


def _describe_new_failures(record: Mapping[str, Any], failures: Mapping[str, str]) -> Iterator[str]:
    yield from (
        f"{n} now fails: {message}"
        for n, message in failures.items()
        if n not in record["failures"]
    )


def _list_compared_files(record: Mapping[str, Any], rerun_directory: Path) -> list[str]:
    paths = rerun_directory.rglob("*") if record["format"] == result_directory.FORMAT else ()
    rerun_names = (path.relative_to(rerun_directory).as_posix() for path in paths if path.is_file())
    return [
        name
        for name in sorted(
            {*record["files"], *rerun_names}, key=lambda name: (name.count("/"), name)
        )
        if not name.endswith(RENDERED_SUFFIXES) and Path(name).name not in _METADATA_FILES
    ]


def _compare_results(
    record: Mapping[str, Any],
    resolve_file: FileLocator,
    rerun_directory: Path,
    names: Sequence[str],
) -> Iterator[str]:
    files_by_status: dict[str, list[str]] = {}
    for name in names:
        stored_path, rerun_path, recorded = (
            resolve_file(name),
            rerun_directory / name,
            record["files"].get(name),
        )
        if recorded is None:
            files_by_status.setdefault("written only by the rerun", []).append(name)
        elif not stored_path.is_file():
            files_by_status.setdefault("missing from the result directory", []).append(name)
        elif not rerun_path.is_file():
            files_by_status.setdefault("not written by the rerun", []).append(name)
        elif (stored_checksum := compute_file_checksum(stored_path)) != compute_file_checksum(
            rerun_path
        ):
            if stored_checksum != recorded:
                yield f"{name} was changed after the run"
            if record["format"] < result_directory.FORMAT:
                is_escaped = record["format"] >= FIRST_ESCAPED_FORMAT
                table_diff.convert_to_older_format(rerun_path, stored_path, is_escaped=is_escaped)
                if compute_file_checksum(rerun_path) == stored_checksum:
                    continue
            details = table_diff.describe_differences(stored_path, rerun_path)
            yield from (f"{name}: {line}" for line in details)
            if not details:
                files_by_status.setdefault("with other contents", []).append(name)
    yield from (
        f"files {status}: {format_list(files, 10)}" for status, files in files_by_status.items()
    )

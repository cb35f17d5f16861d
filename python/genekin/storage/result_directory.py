"""The result directory. docs/result-directory.md describes the format; nothing in it is code."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import yaml

from genekin.clustering.result import Result
from genekin.data.dataset import Dataset
from genekin.data.sample_quality import SampleQuality
from genekin.data.symbol_column import add_symbol_column
from genekin.errors import InputError, format_list, format_unknown_name
from genekin.runtime import parallel
from genekin.runtime.checksums import compute_file_checksum
from genekin.runtime.display import render_html
from genekin.storage import analysis_io, dataset_io, tsv
from genekin.storage.json_io import FIRST_ESCAPED_FORMAT, FileLocator, read_json, write_json
from genekin.storage.quality_io import TABLE_FILE, read_quality, write_quality
from genekin.storage.sparse_io import InputReference

FORMAT = 3
RECORD = "run.json"
STOP_REASON = "stopped"
"""A key of the record of a run that stopped after it had assessed the samples."""
SAVED_FROM_PYTHON = "saved_from_python"
"""A key of the record of a directory that `Result.save` wrote."""
CONFIG = "config.yaml"
REPORT = "report.html"
RENDERED_SUFFIXES = (".png", ".svg", ".pdf", ".html", ".xlsx")
"""These files derive from the tables, and depend on the versions of fonts and libraries."""
BENCHMARK_MARKER = "benchmark"
"""A key of the record of a benchmark."""
WORKBOOK = "supplement.xlsx"
STATE = ".genekin"
"""The directory of cached tasks and of the journal of `transaction`. It is not in the result."""
LOCK, TASKS, NEXT, JOURNAL = (f"{STATE}/{name}" for name in ("lock", "tasks", "next", "retiring"))
_ANALYSIS_DATA = "data"
"""Within the directory of an analysis that has its own `preprocess`."""

SCORE_TYPES = {
    "analysis": "str",
    "k": "int64",
    "validator": "str",
    "measure": "str",
    "value": "float64",
}


@dataclass(frozen=True, eq=False, repr=False)
class Run(Mapping[str, Result]):
    """Everything that a config produced, as a mapping from each analysis's name to its result."""

    path: Path
    """The result directory."""
    results: Mapping[str, Result]
    """The analyses that succeeded, by name."""
    scores: pd.DataFrame
    """`analysis`, `k`, `validator`, `measure` and `value`."""
    data: Dataset
    """The data after preprocessing."""
    config: Mapping[str, Any]
    """The config, with every default filled in."""
    record: dict[str, Any]
    """The contents of run.json."""
    quality: SampleQuality | None = None
    """The sample quality that the report shows."""
    previous_path: Path | None = None
    """The new location of the different result that this run replaced, if there was one."""

    @property
    def sample_qc(self) -> pd.DataFrame | None:
        """The table of `gk.sample_qc`; `None` if the input had no raw values, as with distances."""
        return None if self.quality is None else self.quality.table.copy()

    @property
    def clusters(self) -> pd.DataFrame:
        """A row for every gene, or sample, of the input: `id`, each analysis's cluster, `note`."""
        return build_cluster_table(self.results)

    @property
    def failures(self) -> dict[str, str]:
        """The cause, for each analysis or `analysis/validator` that failed."""
        return dict(self.record["failures"])

    @property
    def messages(self) -> list[str]:
        """The notes, a line for each failure, and the location of a replaced result."""
        failed = (f"{name} failed: {cause}" for name, cause in self.failures.items())
        moved = [f"the previous result is kept in {self.previous_path}"] * bool(self.previous_path)
        return [*self.record["warnings"], *failed, *moved]

    def __getitem__(self, name: str) -> Result:
        if name not in self.results:
            raise KeyError(
                self.failures.get(name) or format_unknown_name("analysis", name, self.results)
            )
        return self.results[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.results)

    def __len__(self) -> int:
        return len(self.results)

    def _repr_html_(self) -> str:
        return render_html(self.results)

    def __repr__(self) -> str:
        return f"<Run in {self.path}: {format_list(self.results, 20)}>"


def build_cluster_table(named_results: Mapping[str, Result]) -> pd.DataFrame:
    results = list(named_results.values())
    notes = results[0].reasons.copy()
    reasons = pd.DataFrame({name: result.reasons for name, result in named_results.items()})
    for index, row in reasons[reasons.ne(reasons.iloc[:, 0], axis=0).any(axis=1)].iterrows():
        notes[index] = "; ".join(f"{name}: {reason}" for name, reason in row.items() if reason)  # type: ignore[call-overload]
    labels = {name: result.labels for name, result in named_results.items()}
    table = pd.DataFrame({"id": results[0].ids, **labels, "note": notes})
    return add_symbol_column(table, results[0].data)


def list_top_level_names(analyses: Iterable[str]) -> list[str]:
    """Return the names that every run writes. A directory's name ends in a slash."""
    fixed = ["clusters.tsv", "scores.tsv", CONFIG, REPORT, RECORD, *dataset_io.FILES]
    return fixed + [f"{name}/" for name in analyses]


def write_run_tables(run: Run, directory: Path) -> None:
    """Write the top-level tables, the data and the config."""
    tsv.write_table(directory / "clusters.tsv", run.clusters)
    tsv.write_table(directory / "scores.tsv", run.scores)
    write_config(run.config, run.record.get("decisions", []), directory)
    dataset_io.write_dataset(run.data, directory)
    if run.quality:
        write_quality(run.quality, directory)
    for name, result in run.items():
        if result.data is not run.data:
            (directory / name / _ANALYSIS_DATA).mkdir()
            dataset_io.write_dataset(result.data, directory / name / _ANALYSIS_DATA)


def write_config(config: Mapping[str, Any], decisions: Iterable[str], directory: Path) -> None:
    """Write `config`, with the recipe's `decisions` as comments."""
    text = yaml.safe_dump(config, sort_keys=False, allow_unicode=True)
    # A name in a decision must not end its comment.
    comments = (f"# {re.sub(r'[^ -~]', '?', line)}\n" for line in decisions)
    (directory / CONFIG).write_text("".join(comments) + text, "utf-8", newline="\n")


def write_manifest(run: Run, directory: Path) -> None:
    """Write the run's record, with its manifest of checksums."""
    run.record["analyses"] = list(run)
    write_record(run.record, directory)


def write_record(record: dict[str, Any], directory: Path) -> None:
    """Add a checksum of every file in `directory` to `record`, and write it there."""
    files = sorted(path for path in directory.rglob("*") if path.is_file())
    names = (path.relative_to(directory).as_posix() for path in files)
    checksums = parallel.run_all(compute_file_checksum, files, "checksums")
    record["files"] = dict(zip(names, checksums, strict=True))
    write_json(directory / RECORD, record, indent=2)


@contextmanager
def open_result_directory(directory: Path) -> Iterator[tuple[dict[str, Any], FileLocator]]:
    """Yield a result's record and its files' paths. An error in the block is reported as damage."""
    is_moving = not (directory / RECORD).is_file() and (directory / JOURNAL).is_file()

    def find_file(name: str) -> Path:
        file = (
            directory / NEXT / name
            if is_moving and (directory / NEXT / name).exists()
            else directory / name
        )
        if not file.resolve().is_relative_to(directory.resolve()) or file.is_fifo():
            raise ValueError(f"{name} is not a regular file within the directory")
        return file

    try:
        if not find_file(RECORD).is_file():
            is_in_result = directory.exists() and (directory.parent / RECORD).is_file()
            hint = f". Pass its parent directory: {directory.parent}" * is_in_result
            raise InputError(f"{directory} is not a result directory: it has no {RECORD}{hint}")
        record = read_json(find_file(RECORD))
        if record["format"] > FORMAT:
            raise InputError(
                f"{directory} has format {record['format']}, from genekin {record['genekin']}. "
                f"This version reads up to format {FORMAT}: upgrade it."
            )
        if BENCHMARK_MARKER in record:
            raise InputError(
                f"{directory} contains a benchmark, which stores no clusters. Read its scores.tsv, "
                "or repeat it with `genekin benchmark`."
            )
        if STOP_REASON in record:
            raise InputError(f"{directory} holds no result. Its run stopped: {record[STOP_REASON]}")
        yield record, find_file
    except InputError:
        raise
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"the result directory {directory} is damaged: {error!r}") from None


def load(path: "str | os.PathLike[str]") -> Run:
    """Open a result directory. Neither its inputs nor its plugins are needed.

    Parameters
    ----------
    path : str or path-like
        A directory that `gk.run` or the command line wrote, in this version or an earlier one.

    Returns
    -------
    Run
        The results, the scores, the data and the config.

    Raises
    ------
    InputError
        If `path` is not a result directory, has a newer format, or a file in it was changed.

    Examples
    --------
    >>> import tempfile
    >>> import genekin as gk
    >>> config = {"data": {"simulate": "blobs"}, "cluster": {"a": {"algorithm": "kmeans", "k": 5}}}
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     gk.load(gk.run(config, directory).path)["a"].k
    5
    """
    directory = Path(path)
    with open_result_directory(directory) as (record, find_file):

        def find_verified_file(name: str) -> Path:
            """Check the file's checksum, since a table that was sorted or edited would mislead."""
            if compute_file_checksum(file := find_file(name)) != record["files"][name]:
                raise InputError(
                    f"{file} was changed after the run. Restore it, or run "
                    f"{directory / 'config.yaml'} again into a new directory."
                )
            return file

        def read_analysis_data(name: str) -> Dataset:
            prefix = f"{name}/{_ANALYSIS_DATA}/"
            if not any(file.startswith(prefix) for file in record["files"]):
                return data
            return dataset_io.read_dataset(
                lambda file: find_verified_file(prefix + file), reference
            )

        reference = InputReference(record, directory.resolve())
        data = dataset_io.read_dataset(find_verified_file, reference)
        results = {
            name: Result(
                analysis_io.read_analysis(
                    name, find_verified_file, read_analysis_data(name), record, directory
                )
            )
            for name in record["analyses"]
        }
        is_escaped = record["format"] >= FIRST_ESCAPED_FORMAT
        scores = tsv.read_table(
            find_verified_file("scores.tsv"), SCORE_TYPES, is_escaped=is_escaped
        )
        quality = read_quality(find_verified_file) if TABLE_FILE in record["files"] else None
        return Run(directory, results, scores, data, record["config"], record, quality)

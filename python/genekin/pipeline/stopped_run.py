"""Writes the sample quality report of a run that a sample swap has stopped."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from genekin import _core
from genekin.data.sample_quality import SampleSwapError
from genekin.errors import InputError
from genekin.pipeline.run_log import RunLog
from genekin.storage import result_directory, transaction
from genekin.storage.json_io import read_json
from genekin.storage.quality_io import TABLE_FILE, write_quality

_SUBDIRECTORY = "stopped_run"


@contextmanager
def commit_quality_on_swap(
    output_directory: Path, inputs: Collection[Path], *, writes_report: bool = True
) -> Iterator[None]:
    """Write the quality tables, and the report if `writes_report`, on a `SampleSwapError`.

    They go into `output_directory`, where the next run replaces them. If it contains a result, or
    the user's files of the same names, they go into a subdirectory.
    """
    try:
        yield
    except SampleSwapError as error:
        file_name = result_directory.REPORT if writes_report else TABLE_FILE
        for directory in output_directory, output_directory / _SUBDIRECTORY:
            try:
                _commit_quality(error, directory, inputs, writes_report)
            except (InputError, OSError) as write_error:
                location = f"The quality report could not be written: {write_error}"
            else:
                location = f"Quality report: {directory / file_name}"
                break
        raise SampleSwapError(f"{error}\n{location}", error.quality) from None


def _commit_quality(
    error: SampleSwapError, directory: Path, inputs: Collection[Path], writes_report: bool
) -> None:
    assert error.quality is not None
    with transaction.lock_directory(directory, inputs, None) as locked_directory:
        if _contains_result(directory):
            raise InputError(f"{directory} contains a result")
        with locked_directory.stage_and_commit() as staging:
            write_quality(error.quality, staging)
            if writes_report:
                from genekin.report.page import write_stopped_page

                write_stopped_page(error.quality, str(error), staging, RunLog().record_failure)
            record = {"format": result_directory.FORMAT, "genekin": _core.__version__}
            result_directory.write_record(
                {**record, result_directory.STOP_REASON: str(error)}, staging
            )


def _contains_result(directory: Path) -> bool:
    try:
        return result_directory.STOP_REASON not in read_json(directory / result_directory.RECORD)
    except FileNotFoundError:
        return False
    except (ValueError, TypeError):
        return True

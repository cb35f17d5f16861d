"""A result directory stays consistent under SIGKILL, a full disk and concurrent runs."""

import errno
import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import genekin as gk
from genekin.runtime.checksums import compute_file_checksum
from genekin.storage import result_directory, transaction
from oracles import SMALL_CONFIG, read_files

OLD_FILES = {"a.tsv": b"old", "same.tsv": b"same", "x/b.tsv": b"old", "gone/k2/c.tsv": b"old"}
NEW_FILES = {"a.tsv": b"new", "same.tsv": b"same", "x/b.tsv": b"new", "y/d.tsv": b"new"}
USER_FILES = {"notes.txt": b"mine", "x/notes.txt": b"mine", "own/deep/file": b"mine"}
FILE_AUDIT_EVENTS = (
    "os.rename",
    "os.remove",
    "os.link",
    "os.mkdir",
    "os.rmdir",
    "open",
    "ctypes.dlsym",
)
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="requires fork and atomic renames")


def write_files(directory, files):
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)


def commit_files(output_directory, files, before_commit=lambda: None):
    with (
        transaction.lock_directory(output_directory, [], None) as locked_directory,
        locked_directory.stage_and_commit() as staging,
    ):
        write_files(staging, files)
        record = {
            "format": 1,
            "files": {name: compute_file_checksum(staging / name) for name in files},
        }
        (staging / "run.json").write_text(json.dumps(record))
        before_commit()


def commit_with_kill(commit, output_directory, step):
    """Call `commit` in a child that is killed before operation `step`; return whether it ended."""
    if child := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status in (0, -signal.SIGKILL)
        return not status
    steps, status = itertools.count(), 1

    def kill_at_step(event, _):
        if event in FILE_AUDIT_EVENTS and next(steps) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    try:
        commit(output_directory, NEW_FILES, lambda: sys.addaudithook(kill_at_step))
        status = 0
    finally:
        os._exit(status)


def load_files(output_directory):
    with result_directory.open_result_directory(output_directory) as (record, find):
        assert all(
            compute_file_checksum(find(name)) == expected_checksum
            for name, expected_checksum in record["files"].items()
        )
        return {name: find(name).read_bytes() for name in record["files"]}


@pytest.mark.slow
@linux_only
@pytest.mark.parametrize("user_files", [{}, USER_FILES])
def test_kill_at_any_commit_step_leaves_the_old_or_new_result(tmp_path, user_files):
    committed_by_step = []
    for step in itertools.count():
        output_directory = tmp_path / str(step) / "results"
        commit_files(output_directory, OLD_FILES)
        write_files(output_directory, user_files | {".genekin/tasks/one": b"task"})
        finished = commit_with_kill(commit_files, output_directory, step)
        visible = read_files(output_directory)
        assert visible.items() >= user_files.items()
        assert load_files(output_directory) in (OLD_FILES, NEW_FILES)
        committed_by_step.append(load_files(output_directory) == NEW_FILES)
        if visible.pop("run.json", None):
            assert visible == load_files(output_directory) | user_files
        with transaction.lock_directory(output_directory, [], None):
            pass
        assert read_files(output_directory).keys() == {
            "run.json",
            *user_files,
            *load_files(output_directory),
        }
        assert [path.name for path in output_directory.parent.iterdir()] == ["results"]
        assert (output_directory / ".genekin/tasks/one").read_bytes() == b"task"
        assert not (output_directory / result_directory.NEXT).exists()
        if finished:
            break
    assert (
        committed_by_step == sorted(committed_by_step)
        and 5 < sum(committed_by_step) < len(committed_by_step) - 5
    )


@linux_only
def test_commit_preserves_directory_inode_mode_and_symlinks(tmp_path):
    commit_files(output_directory := tmp_path / "results", OLD_FILES)
    output_directory.chmod(0o2750)
    (output_directory / "link").symlink_to("../absent")
    (output_directory / "empty").mkdir()
    before = output_directory.stat()
    commit_files(output_directory, NEW_FILES)
    assert (
        os.path.samestat(before, output_directory.stat())
        and before.st_mode == output_directory.stat().st_mode
    )
    assert (output_directory / "link").readlink() == Path("../absent") and (
        output_directory / "empty"
    ).is_dir()
    assert list(tmp_path.iterdir()) == [output_directory]


@pytest.mark.parametrize("name", [".genekin", ".genekin/tasks", ".genekin/next", "first"])
def test_run_never_writes_through_a_symlink(tmp_path, name):
    write_files(tmp_path, {"elsewhere/file": b"mine"})
    (link := tmp_path / "results" / name).parent.mkdir(parents=True)
    link.symlink_to(tmp_path / "elsewhere")
    with pytest.raises(gk.InputError, match="would overwrite"):
        gk.run(SMALL_CONFIG, tmp_path / "results")
    assert read_files(tmp_path / "elsewhere") == {"file": b"mine"}


def test_run_record_cannot_delete_files_outside_the_directory(tmp_path):
    write_files(tmp_path, {"precious": b"mine"})
    names = "../precious", str(tmp_path / "precious")
    listed = dict.fromkeys(names, compute_file_checksum(tmp_path / "precious"))
    record, empty = json.dumps({"files": listed}).encode(), b'{"files": {}}'
    state = {
        result_directory.JOURNAL: json.dumps(listed).encode(),
        f"{result_directory.NEXT}/run.json": empty,
    }
    for number, files in enumerate([{"run.json": record}, state]):
        write_files(tmp_path / str(number), files)
        commit_files(tmp_path / str(number), NEW_FILES)
    assert (tmp_path / "precious").read_bytes() == b"mine"


def test_a_rejected_run_leaves_no_directory(tmp_path):
    with pytest.raises(gk.InputError):
        gk.run(SMALL_CONFIG | {"preprocess": ["log2"]}, tmp_path / "results")
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize(
    "first_failing_path", ["tasks", "clusters.tsv", "heat_map.png", "run.json"]
)
def test_full_disk_leaves_the_previous_result_intact(
    write_file, run_cli, monkeypatch, first_failing_path
):
    write_file("c.yaml", json.dumps(SMALL_CONFIG))
    run_cli("run", "c.yaml")
    before, original_open, is_disk_full = read_files(Path("results")), Path.open, []

    def open_on_full_disk(path, mode="r", *extra_args, **options):
        is_disk_full.append(mode[0] in "wx" and first_failing_path in path.parts)
        if mode[0] in "wx" and any(is_disk_full):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return original_open(path, mode, *extra_args, **options)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", open_on_full_disk)
        status, _, stderr = run_cli("run", "c.yaml", "--set", "seed=2")
    assert status == 1 and "No space left" in stderr
    assert read_files(Path("results")) == before
    assert run_cli("run", "c.yaml", "--set", "seed=2")[0] == 0


@pytest.mark.slow
def test_a_second_run_waits_for_the_first(write_file, tmp_path):
    write_file("c.yaml", json.dumps(SMALL_CONFIG))
    command = [sys.executable, "-m", "genekin", "run", "c.yaml", "--set", "seed=2"]
    with transaction.lock_directory(Path("results"), [], None):
        second = subprocess.Popen(command, stderr=subprocess.PIPE, stdout=subprocess.DEVNULL)
        assert b"waiting for another run" in second.stderr.readline()
        assert not read_files(Path("results"))
    assert second.communicate()[1] == b"" and gk.load("results").record["seed"] == 2


@pytest.mark.parametrize("removal_count", [1, 3])
def test_locking_retries_when_the_directory_is_removed_concurrently(
    tmp_path, monkeypatch, removal_count
):
    output_directory, original_open, removed = tmp_path / "results", os.open, []

    def remove_then_open(path, *extra_args, **options):
        if Path(path) == output_directory / result_directory.LOCK and len(removed) < removal_count:
            removed.append(shutil.rmtree(output_directory))
        return original_open(path, *extra_args, **options)

    monkeypatch.setattr(os, "open", remove_then_open)
    commit_files(output_directory, NEW_FILES)
    assert len(removed) == removal_count and load_files(output_directory) == NEW_FILES


def test_lock_is_mutually_exclusive_without_a_commit(tmp_path):
    def lock_and_release(_):
        with transaction.lock_directory(tmp_path / "results", [], None):
            (tmp_path / "alone").mkdir()
            (tmp_path / "alone").rmdir()
        return True

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(lock_and_release, range(1000))) == 1000


@pytest.mark.slow
def test_concurrent_runs_into_one_directory_leave_a_valid_result(tmp_path):
    output_directory, finished_runs = tmp_path / "results", []
    threads = [
        threading.Thread(
            target=lambda n=n: finished_runs.append(
                gk.run(SMALL_CONFIG | {"seed": n}, output_directory)
            )
        )
        for n in range(3)
    ]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert len(finished_runs) == 3
    assert gk.reproduce(output_directory).identical
    shutil.rmtree(output_directory)
    assert not list(tmp_path.iterdir())

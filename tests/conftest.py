from pathlib import Path

import pytest

from genekin.cli.main import main
from genekin.contract.registry import Origin, discover_plugins, get_registry

PUBLIC_DATA = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture
def public_data_directory():
    """Return the directory of the public data sets, which are not part of the project."""
    if not PUBLIC_DATA.is_dir():
        pytest.skip("the public data sets are absent")
    return PUBLIC_DATA


@pytest.fixture
def write_file(tmp_path, monkeypatch):
    """Return a function that writes text or bytes to a file in a temporary working directory."""
    monkeypatch.chdir(tmp_path)

    def write_content(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write_content


@pytest.fixture
def run_cli(capsys):
    """Return a function that runs the CLI and returns its exit status, stdout and stderr."""

    def run(*arguments):
        status = main([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def install_plugins():
    """Return a function that registers a plugin module for the duration of one test."""
    yield lambda module: get_registry().add_module(
        lambda: module, Origin("outside", "1.0", module.__name__)
    )
    discover_plugins.cache_clear()

"""`auto` accepts every option that a message reachable from it suggests."""

import ast
import inspect
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import genekin as gk
import genekin_plugins
from genekin.cli.main import build_parser
from genekin.contract.declarations import PLUGIN_KINDS, Reader, Recipe, Transform
from genekin.contract.registry import get_registry
from genekin.inputs.loader import CommonDataOptions

FRAMEWORK, PLUGINS = Path(gk.__file__).parent, Path(genekin_plugins.__file__).parent
FLAG_PATTERN = re.compile(r"(?<![\w-])--[a-z][a-z-]*")
# A name in backticks, or a snake_case name without them.
NAME_PATTERN = re.compile(r"`(\w+)[`:]|(?<![\w`{./])([a-z]+(?:_[a-z]+)+)\b")
# The names in a module's messages that are no suggestion to a user of `auto`.
EXEMPT_NAMES = {
    # These messages state that they refer to a config or to another function.
    "inputs/input_checks.py": {"metric"},
    "inputs/summary.py": {"top_overdispersed"},
    # These messages occur only if a config sets the option, or names `traits` for cells.
    "modules/traits.py": {"cells"},
    "verdict/__init__.py": {"rows"},
    "verdict/messages.py": {"max_k"},
    # `auto` avoids these errors. They occur only for a step in `preprocess`, which has settings.
    "pca/__init__.py": {"reduce"},
    "transforms/filter_samples.py": {"min_total", "min_detected"},
    "transforms/filtering.py": {"max_fdr", "min_samples", "min_level"},
    "transforms/impute.py": {"max_missing_sample"},
    "transforms/normalize.py": {"depth", "method"},
    "transforms/power.py": {"power"},
    "transforms/select.py": {"drop_genes", "drop_samples"},
}


def list_string_literals(path):
    """Return the string literals of a module, except docstrings. A placeholder becomes `{}`."""
    nodes = list(ast.walk(ast.parse(path.read_text("utf-8"))))
    skipped = {id(node.value) for node in nodes if isinstance(node, ast.Expr)}
    literals = []
    for node in nodes:
        if isinstance(node, ast.JoinedStr):
            skipped |= set(map(id, node.values))
            parts = (part.value if isinstance(part, ast.Constant) else "{}" for part in node.values)
            literals.append("".join(parts))
        elif isinstance(node, ast.Constant) and id(node) not in skipped:
            literals += [node.value] if isinstance(node.value, str) else []
    return literals


def list_plugins():
    return [plugin for kind in PLUGIN_KINDS for plugin in get_registry().list_plugins(kind)]


def list_reachable_files():
    """Return the input modules, the recipes, and the modules of each plugin that they name."""
    directories = [FRAMEWORK / "inputs", FRAMEWORK / "data", PLUGINS / "readers"]
    directories += [PLUGINS / "recipes", PLUGINS / "validators/annotation"]
    directories += [PLUGINS / "algorithms/verdict"]
    files = {path for directory in directories for path in directory.rglob("*.py")}
    names = {text for path in PLUGINS.glob("recipes/*.py") for text in list_string_literals(path)}
    for plugin in list_plugins():
        for attribute in ("apply", "fit", "assess") if plugin.name in names else ():
            if inspect.isfunction(function := getattr(plugin, attribute, None)):
                files.add(Path(inspect.getfile(function)))
    return sorted(files | {FRAMEWORK / "pipeline/recipes.py", FRAMEWORK / "runtime/memory.py"})


def list_setting_names(plugins):
    return {name for p in plugins if hasattr(p, "settings") for name in p.settings.model_fields}


def list_auto_flags():
    subparsers = build_parser("auto")._subparsers._group_actions[0]
    return set(subparsers.choices["auto"]._option_string_actions)


def list_auto_arguments():
    registry = get_registry()
    plugins = [*registry.list_plugins(Reader), registry.get(Recipe, "auto")]
    parameters = {*inspect.signature(gk.auto).parameters, *CommonDataOptions.model_fields}
    return parameters | list_setting_names(plugins) | {"format"}


def find_rejected_options(messages):
    flags, arguments = list_auto_flags(), list_auto_arguments()
    option_names = (list_setting_names(list_plugins()) | arguments) - {"data", "options"}
    step_names, rejected = get_registry().list_names(Transform), set()
    # A message may end with an alternative that applies only to a config.
    for message in (text.partition(", in a config,")[0] for text in messages):
        rejected |= set(FLAG_PATTERN.findall(message)) - flags
        for name in map("".join, NAME_PATTERN.findall(message)):
            is_accepted = name in arguments and f"--{name.replace('_', '-')}" in flags
            if name in option_names and not is_accepted and name not in step_names:
                rejected.add(name)
    return rejected


def test_every_suggested_option_is_a_flag_and_an_argument():
    rejected_by_file = {}
    for path in list_reachable_files():
        messages = [text for text in list_string_literals(path) if " " in text]
        name = f"{path.parent.name}/{path.name}"
        if rejected := find_rejected_options(messages) - EXEMPT_NAMES.get(name, set()):
            rejected_by_file[name] = rejected
    assert rejected_by_file == {}


def test_audit_detects_an_unsupported_suggestion():
    messages = ["Raise `starts`, or use --verbose.", "Lower max_missing, or set `sheet`."]
    assert find_rejected_options(messages) == {"starts", "--verbose", "max_missing"}


@pytest.fixture
def frame(write_file):
    rng = np.random.default_rng(0)
    values = 8 + rng.normal(0, 2, (3, 8)).repeat(30, axis=0) + rng.normal(0, 0.3, (90, 8))
    return pd.DataFrame(values).rename(index="g{}".format, columns="s{}".format).rename_axis("id")


def test_reader_settings_are_flags(frame, run_cli):
    with pd.ExcelWriter("book.xlsx") as writer:
        frame.to_excel(writer, sheet_name="first")
        pd.concat([frame, frame[:2]]).to_excel(writer, sheet_name="second")
    flags = "--sheet", "second", "--duplicates", "mean", "--header", "true", "--no-report"
    assert run_cli("auto", *flags, "book.xlsx")[0] == 0
    assert gk.load("results").config["data"]["sheet"] == "second"
    assert gk.load("results").data.shape[0] <= 90
    assert "92 genes" in run_cli("inspect", "book.xlsx", "--sheet", "2")[1]


def test_enrichment_settings_are_flags(frame, run_cli, write_file):
    frame.to_csv("m.csv")
    write_file("sets.txt", "set\tnone\t" + "\t".join(f"SYM{index}" for index in range(4)) + "\n")
    write_file("map.tsv", "".join(f"g{index}\tSYM{index}\n" for index in range(90)))
    flags = "--mapping", "map.tsv", "--min-size", "2", "--gene-sets-format", "gmt", "--no-report"
    assert "requires `gene_sets`" in run_cli("auto", "m.csv", *flags)[2]
    status, _, stderr = run_cli("auto", "m.csv", "--gene-sets", "sets.txt", *flags)
    assert status == 0, stderr
    assert gk.load("results").config["validate"][0]["enrichment"]["min_size"] == 2


def test_suggested_step_is_accepted(frame, run_cli):
    counts = (2**frame).round().assign(s7=0)
    counts.to_csv("m.csv")
    arguments = "auto", "m.csv", "--outliers", "keep", "--no-report"
    status, _, stderr = run_cli(*arguments)
    assert (status, "the step `select`" in stderr, "--preprocess" in stderr) == (2, True, True)
    assert run_cli(*arguments, "--preprocess", "{select: {drop_samples: [s7]}}")[0] == 0
    assert gk.reproduce("results").identical
    result = gk.auto(counts, outliers="keep", preprocess={"select": {"drop_samples": ["s7"]}})
    assert result.data.shape[1] == 7


@pytest.mark.parametrize("source_type", ["frame", "dataset", "h5ad"])
def test_columns_excludes_samples_that_the_sheet_lacks(frame, source_type):
    sheet = pd.DataFrame({"sample": frame.columns[:6], "condition": list("aabbcc")})
    source = gk.read(frame) if source_type == "dataset" else frame
    if source_type == "h5ad":
        pytest.importorskip("anndata").AnnData(frame.T).write_h5ad(source := "m.h5ad")
    with pytest.raises(gk.InputError, match="the option `columns`"):
        gk.auto(source, samples=sheet)
    assert gk.read(source, samples=sheet, columns=list(sheet["sample"])).shape == (90, 6)
    with pytest.raises(gk.InputError, match=r"columns: unknown \w+ 's9'"):
        gk.auto(source, columns=["s9"])


def test_id_and_columns_select_the_columns_of_a_long_frame(frame):
    long_frame = frame.reset_index().melt("id", var_name="sample").assign(other=lambda t: -t.value)
    data = gk.read(long_frame, id="id", columns=["value"])
    assert np.array_equal(data.values, frame.to_numpy())

"""Tools for plugin authors. `make install-test` also installs each generated package."""

import json
import re
import runpy
from pathlib import Path
from types import ModuleType

import jsonschema
import numpy as np
import pytest
import yaml
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster import hierarchy
from sklearn.metrics import silhouette_score

import genekin as gk
import third_party_plugins
from genekin.contract.declarations import CONTRACT
from genekin.contract.registry import get_registry
from genekin.plugin import Algorithm, Fit, Metric, Validator
from genekin.testing import check_plugin
from oracles import SIX_ROWS, make_blobs
from test_plugins import create_plugin_module

ROOT = Path(__file__).parents[1]
CONFIGS = sorted((ROOT / "configs").rglob("*.yaml"))

pytestmark = pytest.mark.usefixtures("install_plugins")


def load_module(path):
    module = ModuleType(path.stem)
    vars(module).update(runpy.run_path(str(path)))
    return module


def test_the_minimal_plugin_has_15_lines_at_most_and_conforms(write_file):
    page = (ROOT / "docs/plugins.md").read_text("utf-8")
    code = re.search(r"```python\n(# peak.py.*?)```", page, re.S)[1]
    assert len(code.splitlines()) <= 15
    gk.register(load_module(write_file("peak.py", code)))
    check_plugin("peak")


@pytest.mark.slow
def test_reregistered_plugin_is_replaced_and_never_cached(write_file):
    config = write_file(
        "c.yaml", "data: {simulate: five_curves}\ncluster: {a: {algorithm: mine, k: 2}}"
    )
    for first_cluster_size in 10, 20:
        gk.register(
            Algorithm(
                "mine", lambda d, *_, n=first_cluster_size: Fit((np.arange(len(d.values)) < n) * 1)
            )
        )
        assert gk.run(config)["a"].sizes.min() == first_cluster_size


@pytest.mark.parametrize(
    ("plugin", "message"),
    [
        (Algorithm("kmeans", print), "Rename yours"),
        (Algorithm("My method", print), "Use a-z"),
        (Algorithm("mine", print, dict), "subclass of Settings"),
        (print, "expected a declaration"),
        (np, "no function marked"),
    ],
)
def test_invalid_registration_raises_input_error(plugin, message):
    with pytest.raises(gk.InputError, match=message):
        gk.register(plugin)


def test_pairwise_metric_works_in_hierarchical_cast_and_silhouette():
    x = make_blobs(60, 5)
    gk.register(Metric.of_pairs("taxi", lambda a, b: abs(a - b).sum()))
    gk.register(Metric.of_pairs("r", lambda a, b: 1 - np.corrcoef(a, b)[0, 1], correlation=True))
    tree = gk.cluster(x, "hierarchical", metric="taxi", k=3)
    assert_allclose(tree.tree[:, 2], hierarchy.linkage(x, "average", "cityblock")[:, 2])
    expected = silhouette_score(x, tree.labels, metric="cityblock")
    assert_allclose(gk.validate(tree, "silhouette")["value"], [expected])
    custom, built_in = (gk.cluster(x, "cast", metric=m, threshold=0.6) for m in ("r", "pearson"))
    assert_array_equal(custom.labels, built_in.labels)


@pytest.mark.parametrize(
    ("plugin", "call_plugin"),
    [
        (Metric("bad", lambda _: [1.0]), lambda: gk.linkage(SIX_ROWS, metric="bad")),
        (
            Validator("bad", lambda *_: {}),
            lambda: gk.validate(gk.cluster(SIX_ROWS, "kmeans", k=2), "bad"),
        ),
        (
            Algorithm("bad", lambda *_: Fit([0, 1] * 3, tree=np.zeros((5, 4)))),
            lambda: gk.cluster(SIX_ROWS, "bad", k=2),
        ),
    ],
)
def test_an_invalid_return_names_the_plugin(plugin, call_plugin):
    gk.register(plugin)
    with pytest.raises(gk.PluginError, match=f"the {plugin.kind} 'bad' failed"):
        call_plugin()


@pytest.mark.parametrize(("version_offset", "upgrade"), [(1, "genekin"), (-1, "the plugin")])
def test_incompatible_contract_version_is_rejected(install_plugins, version_offset, upgrade):
    module = create_plugin_module(Algorithm("other", print))
    module.GENEKIN_CONTRACT = CONTRACT + version_offset
    install_plugins(module)
    with pytest.raises(gk.InputError, match=f"outside 1.0.*contract.*Upgrade {upgrade}"):
        gk.cluster(SIX_ROWS, "other", k=2)


@pytest.mark.parametrize("kind", ["algorithm", "metric", "validator", "transform", "reader"])
def test_a_generated_plugin_runs_the_config_of_its_readme(kind, write_file, run_cli):
    write_file(
        "expression.mine", "".join(f"g{g} s{s} {g * s % 7}\n" for g in range(9) for s in range(4))
    )
    assert run_cli("new-plugin", "mine", "--kind", kind)[0] == 0
    gk.register(load_module(Path("mine/genekin_mine.py")))
    config = re.search(r"```yaml\n(.*?)```", Path("mine/README.md").read_text(), re.S)[1]
    assert run_cli("check", write_file("c.yaml", config))[0] == 0
    assert get_registry().find_by_name("mine")[0].kind == kind


@pytest.mark.parametrize(
    ("name", "message"), [("My-Method", "my_method"), ("kmeans", "exists"), ("kept", "exists")]
)
def test_new_plugin_rejects_a_bad_name_and_overwrites_nothing(name, message, write_file, run_cli):
    existing_file = write_file("kept/README.md", "mine")
    status, _, stderr = run_cli("new-plugin", name)
    assert (status, message in stderr, existing_file.read_text()) == (2, True, "mine")
    assert [path.name for path in Path.cwd().iterdir()] == ["kept"]


def test_the_reference_is_current(run_cli):
    """Regenerate it with `genekin plugins --markdown > docs/reference.md`."""
    assert run_cli("plugins", "--markdown")[1] == (ROOT / "docs/reference.md").read_text("utf-8")


@pytest.fixture
def schema(run_cli, install_plugins):
    install_plugins(third_party_plugins)
    json_schema = json.loads(run_cli("schema")[1])
    jsonschema.Draft202012Validator.check_schema(json_schema)
    return jsonschema.Draft202012Validator(json_schema)


@pytest.mark.slow
def test_schema_accepts_every_config(schema, tmp_path):
    from test_dask import ALL_ALGORITHMS_CONFIG

    gk.run(ROOT / "configs/time_course.yaml", tmp_path)
    for path in [*CONFIGS, tmp_path / "config.yaml"]:
        schema.validate(yaml.safe_load(path.read_text("utf-8")))
    schema.validate(yaml.safe_load(ALL_ALGORITHMS_CONFIG))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("valid_text", "invalid_text"),
    [
        ("bands", "band"),
        ("softness: 2", "softnes: 2"),
        ("softness: 2", "softness: high"),
        ("chebyshev", "chebychev"),
        ("2..4", "2-4"),
        ("fitness", "bic"),
        ("log2", "log3"),
        ("resamples", "resample"),
        ("validate", "validation"),
        ("five_curves", "six_curves"),
    ],
)
def test_schema_includes_installed_plugins_and_rejects_typos(schema, valid_text, invalid_text):
    config = """
      data: {simulate: {design: five_curves}}
      preprocess: [log2]
      cluster:
        a: {algorithm: bands, softness: 2, k: 2..4, choose: fitness}
        b: {algorithm: hierarchical, metric: chebyshev, k: [2, 3]}
      validate: [fom, {stability: {resamples: 5}}]
    """
    assert schema.is_valid(yaml.safe_load(config))
    assert not schema.is_valid(yaml.safe_load(config.replace(valid_text, invalid_text)))

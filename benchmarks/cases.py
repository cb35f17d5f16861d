"""Defines the cases of sweep.py: one for each plugin, with its input data and files."""

import io
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import genekin as gk
from genekin.contract.declarations import Algorithm, Metric, Reader, Transform, Validator
from genekin.contract.registry import get_registry
from genekin.storage.row_formatting import MatrixColumns, format_strings

KMEANS = {"algorithm": "kmeans", "k": 10}
GENE_SETS_FILE = "sets.gmt"
SECOND_MATRIX_FILE = "second.csv"
_STEPS_WITH_DESIGN = ("filter", "remove_batch", "replicates", "select", "subtract_control")


@dataclass(frozen=True)
class Case:
    """A pipeline whose last configured stage is timed."""

    format: str | None = None
    steps: Sequence[Any] = ()
    analysis: Mapping[str, Any] | None = None
    validator: Any = None
    export: str | None = None
    postprocess: Callable[[gk.Result], object] | None = None
    derived_analysis: Mapping[str, Any] | None = None
    """The config equivalent of `postprocess`."""
    complexity_exponent: int = 1
    """The exponent of the row count in the method's time complexity."""
    is_counts: bool = False
    conditions: Callable[[int], np.ndarray] | None = None
    """Returns each sample's condition, given the sample count."""
    role: str = "condition"
    """The sample sheet column that receives the conditions."""
    axis: str | None = None
    """The only axis that the plugin accepts. The input's rows are then the items of that axis."""

    def build_dataset(self, x: np.ndarray, axis: str, *, in_files: bool = False) -> Any:
        """Return `x` with genes in rows, as an array if possible, to time its conversion."""
        x = x.T if axis == "samples" else x
        x = np.rint(2 ** (x + 6)) if self.is_counts else x
        if GENE_SETS_FILE in str(self):
            _write_gene_sets(len(x))
        if not (in_files or self.format or self.validator or self.conditions):
            return x
        frame = pd.DataFrame(x).rename(index="g{}".format, columns="s{}".format)
        if SECOND_MATRIX_FILE in str(self):
            frame.round(4).to_csv(SECOND_MATRIX_FILE)
        data = gk.read(frame)
        return data if in_files else gk.read(frame, **self.write_metadata(data, axis))

    def write_metadata(self, data: gk.Dataset, axis: str) -> dict[str, str]:
        """Write the sample sheet and the classes, and return their paths by config key."""
        files = {}
        if self.conditions:
            sample_sheet = pd.Series(
                self.conditions(data.shape[1]), data.samples.index, name=self.role
            )
            sample_sheet.to_csv(files.setdefault("samples", "sheet.csv"))
        if self.validator:
            ids = data.genes if axis == "genes" else data.samples.index
            classes = pd.Series(np.arange(len(ids)) % 5, pd.Index(ids, name="id"), name="class")
            classes.to_csv(files.setdefault("classes", "classes.csv"))
        return files

    def write_matrix(self, data: gk.Dataset) -> str:
        return _write_matrix(data.to_frame().round(4), self.format or "table")


def _write_gene_sets(gene_count: int) -> None:
    rng, size = np.random.default_rng(0), max(5, gene_count // 100)
    sets = (rng.choice(gene_count, size, replace=False) for _ in range(200))
    lines = (
        "\t".join([f"set{index}", "na", *map("g{}".format, members)])
        for index, members in enumerate(sets)
    )
    Path(GENE_SETS_FILE).write_text("\n".join(lines))


def _write_matrix(frame: pd.DataFrame, format_name: str) -> str:
    if format_name == "excel":
        frame.to_excel("m.xlsx", engine="xlsxwriter")
        return "m.xlsx"
    if format_name == "h5ad":
        import anndata

        anndata.AnnData(frame.T).write_h5ad("m.h5ad")
        return "m.h5ad"
    if format_name in ("matrix_market", "tenx"):
        import scipy.io
        import scipy.sparse

        scipy.io.mmwrite(
            "m.mtx", scipy.sparse.coo_array(frame.to_numpy()), comment="metadata_json: {}"
        )
        return "." if format_name == "tenx" else "m.mtx"
    if format_name == "parquet":
        frame.to_parquet("m.parquet")
        return "m.parquet"
    if format_name == "sample_files":
        for name, column in frame.items():
            column.to_csv(f"{name}.txt", sep="\t", header=False)
        return "s*.txt"
    size = "{}\t{}".format(*frame.shape)
    preamble, columns, trailer = {
        "table": ("", ["id"], ""),
        "gct": (f"#1.2\n{size}\n", ["Name", "Description"], ""),
        "pcl": ("", ["UID", "NAME", "GWEIGHT"], ""),
        "featurecounts": (
            "# Program:featureCounts\n",
            ["Geneid", "Chr", "Start", "End", "Strand", "Length"],
            "",
        ),
        "series_matrix": (
            "!Series_title\tx\n!series_matrix_table_begin\n",
            ["ID_REF"],
            "!series_matrix_table_end\n",
        ),
        "soft": (
            "^DATASET = GDS1\n!dataset_table_begin\n",
            ["ID_REF", "IDENTIFIER"],
            "!dataset_table_end\n",
        ),
    }[format_name]
    names = (
        [f"GSM{index}" for index in range(frame.shape[1])]
        if format_name == "soft"
        else frame.columns
    )
    padding = "\t1" * (len(columns) - 1)
    with Path("m.txt").open("w") as file:
        file.write(preamble + "\t".join([*columns, *names]) + "\n")
        lines = format_strings(MatrixColumns(frame.to_numpy()))
        for gene, line in zip(frame.index, lines, strict=True):
            file.write(f"{gene}{padding}\t{line}\n")
        file.write(trailer)
    return "m.txt"


def _label_pairs(sample_count: int) -> np.ndarray:
    return np.arange(sample_count) // 2


def _alternate_levels(sample_count: int) -> np.ndarray:
    return np.arange(sample_count) % 2


def _build_algorithm_case(plugin: Algorithm) -> Case:
    extra_settings = {
        "sklearn": {"estimator": "KMeans", "k": 10},
        "stepminer": {"times": "in_order"},
    }
    k = {"k": 10} if plugin.k == "required" and not plugin.default_k else {}
    return Case(
        analysis={"algorithm": plugin.name, **k, **extra_settings.get(plugin.name, {})},
        complexity_exponent=1
        + (plugin.name in ("cast", "diana", "hierarchical", "kmedoids", "wgcna")),
        conditions=_alternate_levels
        if plugin.name in ("differential", "responsive_genes")
        else None,
    )


def _build_metric_case(plugin: Metric) -> Case:
    return Case(
        steps=["replicates"] * plugin.replicates,
        analysis={"algorithm": "hierarchical", "metric": plugin.name, "k": 10},
        complexity_exponent=2,
        conditions=_label_pairs if plugin.replicates else None,
    )


def _build_validator_case(plugin: Validator) -> Case:
    extra_settings = {
        "enrichment": {"gene_sets": GENE_SETS_FILE},
        "coregulation": {"regulators": GENE_SETS_FILE},
        "preservation": {"data": SECOND_MATRIX_FILE},
        "consensus": {
            "genes": GENE_SETS_FILE,
            "samples": {f"set{index}": ["s0", "s1"] for index in range(200)},
        },
    }
    exponent = 1 + (plugin.name in ("connectivity", "coregulation", "dunn", "silhouette"))
    return Case(
        analysis=KMEANS,
        validator={plugin.name: extra_settings.get(plugin.name)},
        complexity_exponent=exponent,
        axis="samples" if plugin.name == "markers" else None,
    )


def _build_transform_case(plugin: Transform) -> Case:
    extra_settings = {
        "filter": {"top_variable": 100, "max_fdr": 1},
        "select": {"genes": [f"g{index}" for index in range(50)]},
        "box_cox": {"power": 0.5},
        "filter_samples": {"min_detected": 1},
    }
    if plugin.name == "align_batches":
        steps = ["pca", plugin.name]
        return Case(steps=steps, conditions=_alternate_levels, role="batch", axis="samples")
    return Case(
        axis="samples" if plugin.name == "pca" else None,
        steps=[{plugin.name: extra_settings.get(plugin.name)}],
        complexity_exponent=1 + (plugin.name == "impute"),
        is_counts=plugin.name in ("box_cox", "counts", "filter_samples", "log2", "sqrt"),
        conditions=_label_pairs if plugin.name in _STEPS_WITH_DESIGN else None,
        role="batch" if plugin.name == "remove_batch" else "condition",
    )


def _draw_figures(result: gk.Result) -> None:
    for name in "heat_map", "profiles":
        gk.plot(result, name).savefig(io.BytesIO(), format="png")


_list_plugins = get_registry().list_plugins
_WARD_TREE = {"algorithm": "hierarchical", "linkage": "ward", "k": 10}
CASES = {
    **{p.name: _build_algorithm_case(p) for p in _list_plugins(Algorithm) if not p.follows},
    "split": Case(
        analysis=KMEANS,
        postprocess=lambda result: result.split(1, 2, by="kmeans"),
        derived_analysis={
            "algorithm": "split",
            "of": "timed",
            "cluster": 1,
            "into": 2,
            "by": "kmeans",
        },
    ),
    "merge": Case(
        analysis=KMEANS,
        postprocess=lambda result: result.merge(1, 2),
        derived_analysis={"algorithm": "merge", "of": "timed", "clusters": [1, 2]},
    ),
    **{
        f"metric {p.name}": _build_metric_case(p)
        for p in _list_plugins(Metric)
        if p.name != "precomputed"
    },
    **{f"validator {p.name}": _build_validator_case(p) for p in _list_plugins(Validator)},
    **{f"step {p.name}": _build_transform_case(p) for p in _list_plugins(Transform)},
    **{f"read {p.name}": Case(format=p.name) for p in _list_plugins(Reader) if p.read},
    **{
        f"export {name}": Case(analysis=_WARD_TREE if name == "newick" else KMEANS, export=name)
        for name in ("gct", "gmt", "newick", "treeview", "xlsx")
    },
    "report": Case(analysis=KMEANS, postprocess=_draw_figures),
}

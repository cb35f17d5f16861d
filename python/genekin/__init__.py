"""Cluster gene-expression matrices, and say how many clusters there are and if they are real."""

import importlib

from genekin.runtime.display import set_html_renderer
from genekin.runtime.result_writer import set_result_writer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from genekin._core import __version__
    from genekin.api import (
        cluster,
        distances,
        linkage,
        preprocess,
        read,
        register,
        simulate,
        validate,
    )
    from genekin.clustering.result import Result
    from genekin.clustering.scoring import score
    from genekin.data.dataset import Dataset
    from genekin.errors import ClusterError, GenekinWarning, InputError, PluginError
    from genekin.inputs.design.gene_test_table import test_genes
    from genekin.inputs.quality.assessment import sample_qc
    from genekin.pipeline.benchmarking.runner import Benchmark, benchmark
    from genekin.pipeline.plugin_settings import list_settings
    from genekin.pipeline.recipes import auto
    from genekin.pipeline.reproduction import Reproduction, reproduce
    from genekin.pipeline.run_comparison import compare
    from genekin.pipeline.runner import run
    from genekin.report.figures import plot
    from genekin.storage.exports import export
    from genekin.storage.result_directory import Run, load

__all__ = [
    "Benchmark",
    "ClusterError",
    "Dataset",
    "GenekinWarning",
    "InputError",
    "PluginError",
    "Reproduction",
    "Result",
    "Run",
    "__version__",
    "auto",
    "benchmark",
    "cluster",
    "compare",
    "distances",
    "export",
    "linkage",
    "list_settings",
    "load",
    "plot",
    "preprocess",
    "read",
    "register",
    "reproduce",
    "run",
    "sample_qc",
    "score",
    "simulate",
    "test_genes",
    "validate",
]

_EXPORTING_MODULES = [
    "errors",
    "_core",
    "api",
    "clustering.scoring",
    "inputs.design.gene_test_table",
    "storage.exports",
    "storage.result_directory",
    "pipeline.runner",
    "pipeline.recipes",
    "pipeline.run_comparison",
    "pipeline.reproduction",
    "pipeline.plugin_settings",
    "inputs.quality.assessment",
    "pipeline.benchmarking.runner",
    "report.figures",
]


def __getattr__(name: str) -> object:
    """Import `name` on first use, so that `genekin --help` does not load numpy and pandas."""
    if name in __all__:
        for module_name in _EXPORTING_MODULES:
            module = importlib.import_module(f"genekin.{module_name}")
            if hasattr(module, name):
                return globals().setdefault(name, getattr(module, name))
    raise AttributeError(f"module 'genekin' has no attribute {name!r}")


def _render_html(results: object) -> str:
    """Import the report on first use, since it needs matplotlib."""
    return str(importlib.import_module("genekin.report.page").render_notebook_summary(results))


def _save_result(*arguments: object) -> object:
    return importlib.import_module("genekin.pipeline.saving").save_result(*arguments)


set_html_renderer(_render_html)
set_result_writer(_save_result)


def __dir__() -> list[str]:
    return __all__

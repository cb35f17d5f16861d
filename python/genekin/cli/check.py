"""Implements `genekin check`, for the config of a run or of a benchmark."""

from argparse import Namespace

from genekin.cli.benchmark import check_benchmark
from genekin.cli.commands import check_run
from genekin.cli.console import CommandOutput
from genekin.pipeline.config import is_benchmark, load_document


def execute_check(options: Namespace) -> CommandOutput:
    document, _ = load_document(options.config)
    return check_benchmark(options) if is_benchmark(document) else check_run(options)

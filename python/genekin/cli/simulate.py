"""Implements `genekin simulate`, which writes a simulated experiment to files."""

import shlex
from argparse import Namespace
from pathlib import Path

from genekin.cli.console import CommandOutput
from genekin.contract.settings import parse_settings
from genekin.errors import format_count
from genekin.inputs.loader import DataSpec
from genekin.pipeline.config import Scope, apply_override
from genekin.pipeline.yaml_parser import Document
from genekin.storage.input_files import GENE_SETS, SAMPLE_SHEET, write_input_files

_FLAGS_BY_FILE_NAME = {SAMPLE_SHEET: "--samples", GENE_SETS: "--gene-sets"}


def execute_simulate(options: Namespace) -> CommandOutput:
    settings = {"design": options.design}
    for override in options.set:
        apply_override(Document("", settings), override)
    seed = parse_settings(Scope, {"seed": options.seed}).seed
    data = DataSpec.parse({"simulate": settings}).load(seed)
    paths = write_input_files(data, Path(options.out))
    command = ["genekin", "auto", str(paths[0])]
    for path in paths:
        if flag := _FLAGS_BY_FILE_NAME.get(path.name):
            command += [flag, str(path)]
    if data.default_axis == "samples" and data.sparse is None:
        command += ["--axis", "samples"]
    gene_count, sample_count = data.shape
    noun = "sample" if data.sparse is None else "cell"
    lines = [
        f"Simulated {format_count(gene_count, 'gene')} x {format_count(sample_count, noun)}.",
        f"Wrote {', '.join(map(str, paths))}.",
        f"Next: {shlex.join(command)}",
    ]
    json_fields = {"gene_count": gene_count, "sample_count": sample_count, "files": paths}
    return CommandOutput(lines, json_fields, data.notes)

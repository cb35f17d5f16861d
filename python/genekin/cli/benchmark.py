"""Implements `genekin benchmark`, and `genekin check` for its configs."""

import math
from argparse import Namespace
from pathlib import Path

from genekin.cli.commands import configure_execution
from genekin.cli.console import CommandOutput
from genekin.cli.tables import format_table
from genekin.contract.registry import get_registry
from genekin.errors import format_count, format_list
from genekin.pipeline.benchmarking import runner
from genekin.pipeline.benchmarking.config import BenchmarkConfig
from genekin.pipeline.benchmarking.execution import DatasetStore
from genekin.report.benchmark import describe_ranking, format_number, format_seconds
from genekin.storage.result_directory import REPORT


def execute_benchmark(options: Namespace) -> CommandOutput:
    overrides = [*options.set, *[f"report={options.report}"] * (options.report is not None)]
    with configure_execution(options):
        config = BenchmarkConfig.load(options.config, overrides)
        completed = runner.execute_benchmark(
            config, Path(options.out), client=options.scheduler, fresh=options.fresh
        )
    header = ["", "Analysis", "Mean rank (95% CI)", f"Mean {config.measure.name}", "Failed", "CPU"]
    rows = [
        (
            row["rank"],
            row["analysis"],
            f"{row['mean_rank']:.1f}"
            + f" ({row['mean_rank_low']:.1f} to {row['mean_rank_high']:.1f})"
            * (not math.isnan(row["mean_rank_low"])),
            format_number(row["mean_score"], 3),
            row["failed_fits"],
            format_seconds(row["median_cpu_seconds"]),
        )
        for row in completed.ranking.to_dict("records")
    ]
    group_count = len({spec.group for spec in config.datasets.values()})
    lines = [*format_table(header, rows), describe_ranking(completed.ranking, group_count)]
    if reused_count := completed.record["reused_fits"]:
        lines.append(f"Reused {format_count(reused_count, 'finished fit')} of an earlier run.")
    report_path = completed.path / REPORT if config.settings.report else None
    lines.append(f"Scores: {completed.path / 'scores.tsv'}")
    lines += [f"Report: {report_path}"] * config.settings.report
    if completed.previous_path:
        lines.append(f"The previous result is kept in {completed.previous_path}")
    json_fields = {
        "directory": completed.path,
        "previous_directory": completed.previous_path,
        "report": report_path,
        "rank_by": config.measure.name,
        "fit_count": config.fit_count,
        "reused_fits": reused_count,
        "ranking": completed.ranking,
        "failures": completed.failures,
    }
    warnings = [*completed.record["warnings"], *runner.summarize_failures(completed)]
    if completed.ranking["mean_score"].isna().all():
        return CommandOutput(lines, json_fields, warnings, ["no fit has a score"], exit_status=1)
    return CommandOutput(lines, json_fields, warnings)


def check_benchmark(options: Namespace) -> CommandOutput:
    config = BenchmarkConfig.load(options.config, options.set)
    store = DatasetStore(config)
    lines = [
        f"{options.config} is a valid benchmark of {format_count(config.fit_count, 'fit')}.",
        *(
            f"{title} ({len(names):,}): {format_list(names, 10)}"
            for title, names in (
                ("Data sets", list(config.datasets)),
                ("Analyses", list(config.methods)),
                ("Seeds", config.settings.seeds),
            )
        ),
    ]
    json_fields = {
        "config": options.config,
        "fit_count": config.fit_count,
        "datasets": store.summaries,
        "analyses": list(config.methods),
        "seeds": config.settings.seeds,
    }
    return CommandOutput(lines, json_fields, [*get_registry().load_errors, *store.notes])

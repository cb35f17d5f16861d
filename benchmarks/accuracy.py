"""Measures how often `auto` is right, with no settings.

Suites: `grid` and `widened` (simulated experiments), `blobs`, `nulls` (data with no clusters), and
`cohorts` (labeled real data, beside peers). For example:

    python benchmarks/accuracy.py grid widened --seed 7 --select 'time_course/.*/batch'
    python benchmarks/accuracy.py cohorts --cohorts DIRECTORY
"""

import argparse
import warnings
from pathlib import Path
from typing import Any

import pandas as pd

import genekin as gk
from accuracy_blobs import build_blob_config, list_blob_cases, list_null_cases
from accuracy_cohorts import build_cohort_config
from accuracy_grid import build_scenario_cases, build_scenario_config, find_correct_fits
from accuracy_scenarios import build_grid, build_widened_grid

SUITES = ("grid", "widened", "blobs", "nulls", "cohorts")
FACTORS = ("design", "truth", "nuisance", "value_type", "variant")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("suites", nargs="*", metavar="SUITE", help="by default all; `cohorts` needs --cohorts")
    add("--seed", type=int, default=1, help="another seed draws other data")
    add("--repeats", type=int, default=1, help="the number of draws of each simulated case")
    add("--select", default="", metavar="REGEX", help="run the cases whose names match")
    add("--every", type=int, default=1, metavar="N", help="run every Nth selected case")
    add("--cohorts", type=Path, metavar="DIRECTORY", help="has NAME.tsv.gz and NAME.labels.tsv")
    add("--no-peers", action="store_true", help="run only auto on the cohorts")
    add("--scheduler", metavar="ADDRESS", help="fit on this Dask cluster")
    add(
        "--out",
        type=Path,
        default="benchmark_results",
        metavar="DIRECTORY",
        help="gets each suite's tables, report and cached fits",
    )
    arguments = parser.parse_args()
    if unknown := sorted(set(arguments.suites) - set(SUITES)):
        parser.error(f"unknown suite {unknown[0]!r}: choose from {', '.join(SUITES)}")
    if "cohorts" in arguments.suites and arguments.cohorts is None:
        parser.error("the suite `cohorts` needs --cohorts DIRECTORY")
    arguments.suites = arguments.suites or SUITES[: 4 + (arguments.cohorts is not None)]
    return arguments


def build_suite(suite: str, arguments: argparse.Namespace) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Return a row for each case, with its `dataset` name and its factors, and the config."""
    if suite == "cohorts":
        with_peers = not arguments.no_peers
        config = build_cohort_config(arguments.cohorts, arguments.seed, with_peers=with_peers)
        return pd.DataFrame({"dataset": list(config["datasets"])}, dtype=str), config
    if suite in ("blobs", "nulls"):
        list_cases = list_blob_cases if suite == "blobs" else list_null_cases
        cases = pd.DataFrame(list_cases(arguments.seed, arguments.repeats))
        return cases, build_blob_config(cases)
    seeds = range(arguments.seed, arguments.seed + arguments.repeats)
    cases = build_scenario_cases(build_grid() if suite == "grid" else build_widened_grid(), seeds)
    return cases, build_scenario_config(cases)


def format_scenarios(fits: pd.DataFrame) -> str:
    """Return the fraction right, overall and by factor, and a table of the wrong answers."""
    is_correct = find_correct_fits(fits)
    by_factor = pd.concat(
        {
            factor: is_correct.groupby(fits[factor], sort=False).agg(right="mean", cases="size")
            for factor in FACTORS
        },
        names=["factor", "level"],
    )
    incorrect_fits = fits.loc[
        ~is_correct, ["dataset", "verdict", "k", "adjusted_rand", "clustered", "error"]
    ]
    total = f"Right in {is_correct.sum()} of {len(is_correct)} ({is_correct.mean():.1%})"
    details = (
        [] if incorrect_fits.empty else ["Wrong", incorrect_fits.round(3).to_string(index=False)]
    )
    return "\n".join([total, by_factor.round(3).to_string(), *details])


def format_families(fits: pd.DataFrame) -> str:
    measures = pd.DataFrame({name: fits["verdict"] == name for name in ("distinct", "noise")})
    if "expected_k" in fits:
        measures.insert(0, "adjusted_rand", fits["adjusted_rand"].fillna(0))
        measures.insert(0, "exact_k", fits["k"].fillna(0) == fits["expected_k"])
    measures = measures.assign(failed=fits["error"] != "").astype(float)
    groups = measures.groupby(fits["family"], sort=False)
    table = groups.mean().assign(cases=groups.size())
    table.loc["all"] = [*measures.mean(), len(measures)]
    return table.round(3).astype({"cases": int}).to_string()


def format_cohorts(fits: pd.DataFrame) -> str:
    """Return each method's adjusted Rand index, with 0 for a failed fit."""
    scores = fits.pivot(index="dataset", columns="analysis", values="adjusted_rand").fillna(0)
    auto = fits[fits["analysis"] == "auto"].set_index("dataset")[["class_count", "k", "verdict"]]
    table, means = auto.join(scores).round(2), scores.mean().round(3)
    return f"{table.to_string()}\nMean adjusted Rand index\n{means.to_string()}"


def main() -> None:
    arguments = parse_arguments()
    warnings.simplefilter("ignore", gk.GenekinWarning)
    formatters = {"blobs": format_families, "nulls": format_families, "cohorts": format_cohorts}
    for suite in arguments.suites:
        cases, config = build_suite(suite, arguments)
        cases = cases[cases["dataset"].str.contains(arguments.select)][:: arguments.every]
        report = "No case matches."
        if not cases.empty:
            config["datasets"] = {name: config["datasets"][name] for name in cases["dataset"]}
            completed = gk.benchmark(config, arguments.out / suite, client=arguments.scheduler)
            report = formatters.get(suite, format_scenarios)(cases.merge(completed.fits))
        print(f"\n## {suite}\n{report}", flush=True)


if __name__ == "__main__":
    main()

"""Implements `genekin compare`."""

import json
import math
from argparse import Namespace
from collections.abc import Iterator

from genekin.cli.console import CommandOutput
from genekin.cli.tables import format_table
from genekin.clustering.comparison import Comparison
from genekin.errors import format_list
from genekin.pipeline.run_comparison import RunComparison, compare

_MAX_RELATIONS, _MAX_VALUE_LENGTH = 40, 60
_SCORE_TITLES = {"adjusted_rand": "adjusted Rand", "ami": "AMI", "nmi": "NMI"}
_RELATION_TITLES = {"only_first": "only in A", "only_second": "only in B"}


def execute_compare(options: Namespace) -> CommandOutput:
    runs = compare(options.first, options.second)
    assert isinstance(runs, RunComparison)
    lines = [f"A: {options.first}", f"B: {options.second}", ""]
    differences = [
        (key, *map(_format_setting, values)) for key, *values in runs.settings.to_numpy()
    ]
    lines += (
        format_table(["Setting", "A", "B"], differences)
        if differences
        else ["The settings, the input files and the software versions are the same."]
    )
    for side, names in ("A", runs.unpaired_first), ("B", runs.unpaired_second):
        lines += [f"Analyses only in {side}: {format_list(names, 20)}"] * bool(names)
    for pair, comparison in runs.items():
        lines += ["", _format_pair(pair), *(f"  {line}" for line in _format_comparison(comparison))]
    json_fields = {
        "settings": runs.settings,
        "unpaired_first": runs.unpaired_first,
        "unpaired_second": runs.unpaired_second,
        "comparisons": [
            {
                "first": first,
                "second": second,
                "scores": comparison.scores,
                "row_counts": comparison.row_counts,
                "only_first": comparison.only_first,
                "only_second": comparison.only_second,
                "correspondence": comparison.correspondence,
                "overlaps": comparison.overlaps,
            }
            for (first, second), comparison in runs.items()
        ],
    }
    errors = [f"{_format_pair(pair)}: {message}" for pair, message in runs.errors.items()]
    return CommandOutput(lines, json_fields, errors=errors, exit_status=2 if errors else 0)


def _format_pair(pair: tuple[str, str]) -> str:
    return pair[0] if pair[0] == pair[1] else f"{pair[0]} (A) and {pair[1]} (B)"


def _format_setting(value: object) -> str:
    if value is None:
        return "(not set)"
    text = value if isinstance(value, str) else json.dumps(value, default=str).replace('"', "")
    return text if len(text) <= _MAX_VALUE_LENGTH else f"{text[: _MAX_VALUE_LENGTH - 3]}..."


def _format_comparison(comparison: Comparison) -> Iterator[str]:
    counts, scores = comparison.row_counts, comparison.scores
    yield (
        f"Rows in both: {counts['shared']:,}. Clustered in both: {counts['clustered_in_both']:,}; "
        f"only in A: {counts['clustered_only_in_first']:,}; "
        f"only in B: {counts['clustered_only_in_second']:,}."
    )
    for side, ids in ("B", comparison.only_first), ("A", comparison.only_second):
        if len(ids):
            yield f"Rows absent from {side}: {len(ids):,} ({format_list(ids, 3)})"
    if "consensus" in scores:
        yield f"Consensus score of the layers: {scores['consensus']:.3f}"
    elif not math.isnan(scores["adjusted_rand"]):
        values = (f"{title} {scores[name]:.3f}" for name, title in _SCORE_TITLES.items())
        yield f"On the rows clustered in both: {', '.join(values)}"
    relations = comparison.correspondence.to_dict("records")
    rows = [
        (
            _RELATION_TITLES.get(row["relation"], row["relation"]),
            *(format_list(row[side], 8) or "-" for side in ("first", "second")),
            *(f"{row[name]:,}" for name in ("first_rows", "second_rows", "shared_rows")),
            f"{row['jaccard']:.2f}",
        )
        for row in relations[:_MAX_RELATIONS]
    ]
    if rows:
        header = ["Relation", "A", "B", "Rows in A", "Rows in B", "In both", "Jaccard"]
        yield from format_table(header, rows)
    if len(relations) > _MAX_RELATIONS:
        yield f"and {len(relations) - _MAX_RELATIONS:,} more, which --json lists"

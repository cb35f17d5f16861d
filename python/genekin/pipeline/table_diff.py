"""Describes the differences between two versions of a result table."""

import csv
from collections.abc import Iterator
from itertools import compress
from pathlib import Path

import pandas as pd

from genekin.data.escaping import unescape_formula
from genekin.errors import format_count, format_list

_MAX_LISTED_ITEMS = 10
_MATRIX_PREFIXES = ("processed", "profiles.", "pairwise.")
_SCORE_KEYS = ["analysis", "k", "validator", "measure"]


def describe_differences(old: Path, new: Path) -> list[str]:
    """Return a sentence for each difference; none for a derived or unreadable file."""
    if not (describe := _COMPARERS.get(new.name)):
        return []
    try:
        tables = (pd.read_csv(p, sep="\t", dtype=str, keep_default_na=False) for p in (old, new))
        return list(describe(*tables))
    except (ValueError, LookupError):
        return []


def convert_to_older_format(path: Path, reference: Path, *, is_escaped: bool) -> None:
    """Rewrite the table at `path` without the columns that `reference` lacks.

    `reference` is the same file in a result of an older format. Unless `is_escaped`, escapes are
    removed too. A binary file is left unchanged.
    """
    if path.suffix == ".npy" or (is_escaped and path.suffix != ".tsv"):
        return
    convert_field = str if is_escaped else unescape_formula
    if path.suffix != ".tsv":  # exports have no quoting
        lines = [line.split("\t") for line in path.read_text("utf-8").split("\n")]
        text = "\n".join("\t".join(map(unescape_formula, fields)) for fields in lines)
        path.write_text(text, "utf-8", newline="\n")
        return
    with path.open(encoding="utf-8", newline="") as file:
        rows = [list(map(convert_field, row)) for row in csv.reader(file, csv.excel_tab)]
    with reference.open(encoding="utf-8", errors="replace", newline="") as file:
        reference_header = set(next(csv.reader(file, csv.excel_tab), ()))
    is_retained = [name in reference_header for name in rows[0]]
    # A matrix has a column for each sample, so an added one is a difference.
    if path.name.startswith(_MATRIX_PREFIXES):
        is_retained = [True] * len(is_retained)
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, csv.excel_tab, lineterminator="\n")
        writer.writerows(list(compress(row, is_retained)) for row in rows)


def _align_by_id(
    old: pd.DataFrame, new: pd.DataFrame
) -> tuple[pd.DataFrame, pd.DataFrame, list[str]]:
    """Return both tables reduced to their common rows and columns, and sentences on the others.

    Duplicate ids are matched in order.
    """
    old, new = (
        t.assign(**{" ": t.groupby("id").cumcount()}).set_index(["id", " "]) for t in (old, new)
    )
    lines = []
    for table, other, source_name in (old, new, "the result directory"), (new, old, "the rerun"):
        if len(rows := table.index.difference(other.index).get_level_values(0)):
            lines.append(f"only {source_name} has {format_list(rows, _MAX_LISTED_ITEMS)}")
        if len(columns := table.columns.difference(other.columns)):
            lines.append(
                f"only {source_name} has the columns {format_list(columns, _MAX_LISTED_ITEMS)}"
            )
    if not lines and not old.index.equals(new.index):
        lines.append("the rows are in a different order")
    return *old.align(new, join="inner"), lines


def _compare_labels(old: pd.DataFrame, new: pd.DataFrame) -> Iterator[str]:
    old, new, lines = _align_by_id(old, new)
    yield from lines
    for column in old.columns:
        old_labels, new_labels = old[column], new[column]
        if (is_changed := old_labels != new_labels).any():
            pair_count = len(set(zip(old_labels, new_labels, strict=True)))
            if (
                column != "note"
                and pair_count == old_labels.nunique() == new_labels.nunique() < len(old_labels)
            ):
                yield f"{column} has the same clusters under other numbers"
                continue
            rows = zip(
                old_labels.index[is_changed].get_level_values(0),
                old_labels[is_changed],
                new_labels[is_changed],
                strict=True,
            )
            changes = (
                f"{name} ({old_label or 'none'} to {new_label or 'none'})"
                for name, old_label, new_label in rows
            )
            noun = "note" if column == "note" else "label"
            count_text = f"{is_changed.sum():,} of {format_count(len(old_labels), noun)}"
            yield f"{column} differs in {count_text}: {format_list(changes, _MAX_LISTED_ITEMS)}"


def _compare_values(old: pd.DataFrame, new: pd.DataFrame) -> Iterator[str]:
    old, new, lines = _align_by_id(old, new)
    yield from lines
    rows, columns = (old.to_numpy() != new.to_numpy()).nonzero()
    if len(rows):
        row, column = rows[0], columns[0]
        yield (
            f"{format_count(len(rows), 'value')} changed, the first of {old.index[row][0]} in "
            f"{old.columns[column]} ({old.iat[row, column]!s} to {new.iat[row, column]!s})"
        )


def _compare_scores(old: pd.DataFrame, new: pd.DataFrame) -> Iterator[str]:
    merged = old.merge(new, "outer", _SCORE_KEYS).fillna("absent").replace("", "undefined")
    for (analysis, measure), group in merged.query("value_x != value_y").groupby(
        ["analysis", "measure"]
    ):
        first = group.iloc[0]
        yield (
            f"{measure} of {analysis} differs at k = {format_list(sorted(group['k'], key=int))} "
            f"({first['value_x']} to {first['value_y']} at k = {first['k']})"
        )


_COMPARERS = {
    "clusters.tsv": _compare_labels,
    "labels.tsv": _compare_labels,
    "processed.tsv": _compare_values,
    "scores.tsv": _compare_scores,
}

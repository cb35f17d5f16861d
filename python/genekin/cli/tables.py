"""Aligns a table's columns for the terminal."""

from collections.abc import Iterable, Sequence


def format_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> list[str]:
    """Return the lines of a left-aligned table."""
    fields = [list(header), *([str(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*fields, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in fields]

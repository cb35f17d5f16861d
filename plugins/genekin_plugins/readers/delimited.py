"""Reads delimited text, as written by hand, by R or by a spreadsheet."""

import re
from typing import Literal

from genekin.plugin import Dataset, RawTable, Reader, Source
from genekin_plugins.readers.layout import read_table
from genekin_plugins.readers.matrix import TableOptions

_SEPARATORS = {"tab": "\t", "comma": ",", "semicolon": ";", "bar": "|", "space": " "}
# A field that starts with a quotation mark, but is not enclosed by a pair of them. An enclosed
# field may contain line breaks, as a spreadsheet writes them.
_PARTLY_QUOTED_FIELD = re.compile(r'"(?<![^\t\n]")(?!(?:[^"\t]|"")*+" *(?![^\t\n]))[^\t\n]*')


class DelimitedOptions(TableOptions):
    separator: Literal["tab", "comma", "semicolon", "bar", "space"] | None = None
    """The field separator. By default it is detected."""


def split_delimited(source: Source, separator: str | None = None) -> RawTable:
    return RawTable.from_text(
        source.text(), source.name, _SEPARATORS[separator] if separator else None
    )


def split_unquoted(text: str, name: str, first_line: int = 1) -> RawTable:
    """Split at every tab and line break, for formats that have no quoting.

    R and spreadsheets still enclose whole fields in quotation marks, which are removed. Any other
    quotation mark is literal.
    """
    escaped = _PARTLY_QUOTED_FIELD.sub(lambda field: '"' + field[0].replace('"', '""') + '"', text)
    return RawTable.from_text(escaped, name, "\t", first_line)


def split_tab_format(source: Source) -> RawTable:
    """Split a file of a tab-separated format. If it has no tabs, detect the separator."""
    text = source.text()
    last_line = text[text.rfind("\n", 0, len(text) - 1) + 1 :]
    if "\t" in source.head or "\t" in last_line:
        return split_unquoted(text, source.name)
    return RawTable.from_text(text, source.name)


def read_delimited(source: Source, options: DelimitedOptions) -> Dataset:
    return read_table(split_delimited(source, options.separator), options)


PLUGIN = Reader(
    "table",
    read_delimited,
    DelimitedOptions,
    recognises=lambda source: bool(source.head.strip()),
    fallback=True,
    cells=split_delimited,
    summary="Text separated by tabs, commas, semicolons or spaces, with genes in rows.",
)

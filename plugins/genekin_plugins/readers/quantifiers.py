"""The files that read counters write for one sample."""

import re
from dataclasses import dataclass

import numpy as np

from genekin.plugin import FieldKind, InputError, RawTable

STRANDS = ("unstranded", "forward", "reverse")
_HEAD_ROW_COUNT = 20


@dataclass(frozen=True)
class Quantifier:
    """A per-sample file format."""

    name: str
    headings: tuple[str, ...] = ()
    """The headings that identify it. The first is that of the ids."""
    measure: str | None = None
    """The heading of the default values; `None` for the last column."""
    annotations: tuple[str, ...] = ()
    """The headings of the columns that are the same in every sample."""


STAR = Quantifier("STAR")
ID_AND_VALUE = Quantifier("HTSeq-style")
FEATURE_COUNTS = Quantifier(
    "featureCounts", ("Geneid", "Chr", "Start", "End", "Strand", "Length"), None, ("Length",)
)
RSEM_GENES = Quantifier("RSEM", ("gene_id", "transcript_id(s)", "expected_count"), "expected_count")
RSEM_ISOFORMS = Quantifier(
    "RSEM isoform", ("transcript_id", "gene_id", "expected_count"), "expected_count", ("gene_id",)
)
GDC_STAR = Quantifier(
    "GDC STAR",
    ("gene_id", "unstranded", "stranded_first", "stranded_second"),
    annotations=("gene_name", "gene_type"),
)
SALMON = Quantifier("Salmon", ("Name", "Length", "TPM", "NumReads"), "NumReads")
_WITH_HEADER = (
    SALMON,
    Quantifier("kallisto", ("target_id", "eff_length", "est_counts"), "est_counts", ("length",)),
    RSEM_GENES,
    RSEM_ISOFORMS,
    GDC_STAR,
    Quantifier("StringTie", ("Gene ID", "Coverage", "FPKM", "TPM"), "TPM", ("Gene Name",)),
    FEATURE_COUNTS,
)


def identify_quantifier(raw_table: RawTable) -> tuple[Quantifier, int | None] | None:
    """Return the tool that wrote `raw_table` and its header row, or `None` if it is unknown."""
    rows = np.flatnonzero(raw_table.is_filled[:_HEAD_ROW_COUNT].any(axis=1)).tolist()
    if not rows or raw_table.kinds.shape[1] > 2 * _HEAD_ROW_COUNT:
        return None
    for row in rows:
        fields = [field for field in raw_table.get_row(row) if field]
        # A table of several samples repeats the headings, or has a column that names the sample.
        is_merged = len(set(fields)) < len(fields) or any(
            re.search(r"(?i)sample|^(run|file|library)", field) for field in fields
        )
        headings = set(map(str.casefold, fields))
        for quantifier in _WITH_HEADER:
            is_match = headings.issuperset(map(str.casefold, quantifier.headings))
            if is_match and (quantifier is FEATURE_COUNTS or not is_merged):
                return quantifier, row
        # In a table of three samples, the counts of unmapped reads would differ.
        if len(fields) == 4 and fields[0] == "N_unmapped" and len(set(fields[1:])) == 1:
            return (STAR, None) if int(raw_table.is_filled[row].argmax()) == 0 else None
    return None


def has_single_value_column(raw_table: RawTable) -> bool:
    """Return whether `raw_table` has ids, up to 3 more text columns, then 1 numeric column."""
    rows = np.flatnonzero(raw_table.is_filled.sum(axis=1) > 1)[1:]
    kind_counts = raw_table.count_kinds(rows)
    kind_counts = kind_counts[:, kind_counts[FieldKind.BLANK] < len(rows)]
    if not 2 <= kind_counts.shape[1] <= 5:
        return False
    is_numeric = 2 * kind_counts[FieldKind.NUMBER :].sum(axis=0) > len(rows)
    return bool(is_numeric[-1] and not is_numeric[1:-1].any())


def reject_quantifier_file(raw_table: RawTable) -> None:
    """Raise `InputError` if the columns of `raw_table` are several measures of a single sample."""
    quantifier, header_row = identify_quantifier(raw_table) or (None, None)
    if quantifier is None or quantifier is FEATURE_COUNTS:
        return
    columns = "strands" if header_row is None else "measures"
    raise InputError(
        f"{raw_table.name} is the {quantifier.name} output for one sample: its columns are "
        f"{columns}, not samples. Give the directory that has every sample's file, or a pattern "
        "such as 'counts/*.tab'. If the columns are samples, name them in the option `columns`."
    )

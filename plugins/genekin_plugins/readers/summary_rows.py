"""Rows that hold totals, not genes."""

import re

import numpy as np

from genekin.plugin import Dataset, format_list

# What htseq-count and STAR add to a table of counts, and what people add below theirs.
_SUMMARY_ID = re.compile(
    r"(__)?(no_feature|ambiguous|too_low_aQual|not_aligned|alignment_not_unique)"
    r"|N_(unmapped|multimapping|noFeature|ambiguous)|(?i:(grand )?totals?:?)"
)


def is_summary_id(name: str) -> bool:
    return bool(_SUMMARY_ID.fullmatch(name))


def exclude_summary_rows(data: Dataset) -> Dataset:
    """Return `data` without rows such as `__no_feature`, unless it has no others."""
    is_summary = np.fromiter(map(_SUMMARY_ID.fullmatch, data.genes), bool)
    if not is_summary.any() or is_summary.all():
        return data
    note = f"excluded rows that are summaries, not genes: {format_list(data.genes[is_summary])}"
    return data.with_notes(note).without_rows(is_summary, "a summary, not a gene")

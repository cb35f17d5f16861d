"""Matches the ids of one file to those of another."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from genekin.errors import find_closest_name, format_list

_MAX_LISTED_IDS = 12


def _normalize_id(name: str) -> str:
    """Remove letter case, and the trailing zeros that a spreadsheet drops from 7.50."""
    name = " ".join(name.casefold().split())
    if re.fullmatch(r"-?\d+[.,]\d+", name):
        return name.replace(",", ".").rstrip("0").removesuffix(".")
    return name


def match_ids(query_ids: Iterable[str], target_ids: Iterable[str]) -> dict[str, str]:
    """Match ids exactly or, where that is unambiguous, after normalizing them.

    Normalization ignores letter case, repeated whitespace and a decimal number's trailing zeros.

    Parameters
    ----------
    query_ids, target_ids : iterable of str
        The ids to look up, and the ids to find them among.

    Returns
    -------
    dict of str to str
        The target id of each query id that has a match.
    """
    queries, targets = dict.fromkeys(query_ids), dict.fromkeys(target_ids)
    matches = {name: name for name in queries if name in targets}
    by_normalized_id: dict[str, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for list_index, names in enumerate((queries, targets)):
        for name in names:
            if name not in matches:
                by_normalized_id[_normalize_id(name)][list_index].append(name)
    return matches | {a[0]: b[0] for a, b in by_normalized_id.values() if len(a) == len(b) == 1}


def find_unmatched_ids(
    query_ids: Iterable[str], target_ids: Iterable[str], matches: dict[str, str]
) -> tuple[list[str], list[str]]:
    """Return the distinct query ids and target ids that are not in `matches`."""
    matched_targets = set(matches.values())
    return (
        [name for name in dict.fromkeys(query_ids) if name not in matches],
        [name for name in dict.fromkeys(target_ids) if name not in matched_targets],
    )


def describe_mismatch(matrix_ids: Sequence[str], file_ids: Sequence[str], file_name: str) -> str:
    """List the unmatched ids of a matrix and of another file, for a message.

    Parameters
    ----------
    matrix_ids, file_ids : sequence of str
        The ids that occur only in the matrix, and only in the file.
    file_name : str
        The name of the file.

    Returns
    -------
    str
        Sentences that list both, and the pairs that are probably misspellings.
    """
    suggestions = []
    for name in file_ids[:_MAX_LISTED_IDS]:
        if closest := find_closest_name(name, matrix_ids[:20_000]):
            suggestions.append(f"{name!r} for {closest!r}")
    sections = {
        "Only in the matrix": matrix_ids,
        f"Only in {file_name}": file_ids,
        "Likely meant": suggestions,
    }
    return " ".join(
        f"{title}: {format_list(names, _MAX_LISTED_IDS)}."
        for title, names in sections.items()
        if names
    )

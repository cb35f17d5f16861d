"""Decides which numeric columns are samples, by their name patterns and then by their values."""

import re
from collections import Counter, defaultdict

from genekin.plugin import InputError
from genekin_plugins.readers import headings as vocabulary
from genekin_plugins.readers.column_values import (
    MIN_ROWS,
    Evidence,
    Reference,
    classify_supports,
    find_aggregates,
    is_enumeration,
    read_columns,
)
from genekin_plugins.readers.matrix import Layout
from genekin_plugins.readers.measures import make_measures_error, select_measure

# Annotations are at the ends of a wide table, so the values of its other columns are not tested.
_MAX_TESTED_PER_END = 16
_MAX_FAMILIES = 16


def select_samples(
    layout: Layout, numeric: list[int], annotations: set[int], ambiguous_columns: set[int]
) -> list[int]:
    """Return the samples among the `numeric` columns.

    Parameters
    ----------
    layout : Layout
        The table.
    numeric : list of int
        Indices of the columns of numbers, in order.
    annotations : set of int
        Columns that are known not to be samples.
    ambiguous_columns : set of int
        Columns whose heading may be an annotation's. They need evidence to be samples.

    Returns
    -------
    list of int
        Column indices, in order.
    """
    candidates = {c: layout.headings[c] for c in numeric if c not in annotations}
    measure = select_measure(candidates, layout.raw_table.name)
    columns = [c for c in candidates if c not in measure.excluded]
    ambiguous_columns = (ambiguous_columns - measure.samples) | measure.ambiguous_columns
    if ambiguous_columns.issuperset(columns):
        return [] if annotations.intersection(numeric) else columns
    excluded = set()
    if not measure.samples:
        excluded = _find_statistic_families(
            layout, [c for c in columns if c not in ambiguous_columns]
        )
    columns = [c for c in columns if c not in excluded]
    statistics = {c for c in annotations if vocabulary.is_statistic(layout.headings[c])}
    excluded = {c for c in ambiguous_columns if {c - 1, c + 1} <= statistics}
    if len(measure.excluded) > 1:
        # Group means are often those of another measure, such as the normalized counts.
        tested = _select_tested(columns, measure.samples or find_patterned(layout, columns), set())
        excluded |= find_aggregates(layout, tested, sorted(measure.excluded))
        columns = [c for c in columns if c not in excluded]
    excluded |= _find_non_samples(layout, columns, measure.samples, ambiguous_columns)
    return [c for c in columns if c not in excluded]


def _find_non_samples(
    layout: Layout, columns: list[int], known_samples: set[int], ambiguous_columns: set[int]
) -> set[int]:
    """Compare the values of each column with an atypical name with those of the samples."""
    likely = [c for c in columns if c not in ambiguous_columns]
    patterned = known_samples or find_patterned(layout, likely)
    tested = _select_tested(columns, patterned, ambiguous_columns)
    if not tested or not likely:
        return set()
    has_pattern = 2 * len(patterned) >= len(likely) or len(patterned) >= 4
    samples = sorted(patterned) if has_pattern else likely
    reference = Reference.read(layout, samples)
    evidence = {c: reference.assess(values) for c, values in read_columns(layout, tested).items()}
    confirmed = [c for c in likely if evidence.get(c, Evidence.SAMPLE) is Evidence.SAMPLE]
    sample_words = {word for c in patterned for word in _get_words(layout.headings[c])}
    excluded = find_aggregates(layout, [c for c in tested if layout.headings[c]], samples)
    for column in sorted(set(tested) - excluded):
        heading, verdict = layout.headings[column], evidence[column]
        is_interior = bool(confirmed) and confirmed[0] < column < confirmed[-1]
        # `WT_pool` belongs with `WT_1` and `WT_2`.
        has_sample_name = heading[-1:].isdigit() or not sample_words.isdisjoint(_get_words(heading))
        if _is_index(layout, column, samples):
            excluded.add(column)
        elif column in ambiguous_columns:
            if verdict is not Evidence.SAMPLE and not (is_interior and verdict is Evidence.NONE):
                excluded.add(column)
        elif verdict is Evidence.STATISTIC:
            excluded.add(column)
        elif is_interior or has_sample_name or len(likely) < 3:
            continue
        elif verdict is Evidence.OTHER_QUANTITY:
            excluded.add(column)
        elif verdict is Evidence.AMBIGUOUS and heading:
            raise InputError(
                f"{layout.raw_table.name}: column {heading!r} shares neither the distribution nor "
                "the ranks of the other columns. It may be an annotation, or a very different "
                "sample. List the samples, with or without it, in the option `columns`, which "
                "takes a range `first..last`."
            )
    return excluded


def _select_tested(
    columns: list[int], patterned: set[int], ambiguous_columns: set[int]
) -> list[int]:
    ends = {*columns[:_MAX_TESTED_PER_END], *columns[-_MAX_TESTED_PER_END:]}
    return [c for c in columns if c not in patterned and (c in ends or c in ambiguous_columns)]


def find_patterned(layout: Layout, columns: list[int]) -> set[int]:
    """Return the columns whose name differs from another's only in numbers, as `WT_1` does."""
    templates = {c: re.sub(r"\d+([.,]\d+)?", "0", layout.headings[c]) for c in columns}
    counts = Counter(templates.values())
    return {c for c, template in templates.items() if "0" in template and counts[template] > 1}


def _get_words(heading: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", heading.casefold())


def _find_statistic_families(layout: Layout, columns: list[int]) -> set[int]:
    """Return the families of columns, by first or last word, that hold only p-values.

    Raises InputError for a signed family beside abundances: either may be the one to cluster.
    """
    if len(layout.rows) < MIN_ROWS:
        return set()
    in_unit_interval, signed = classify_supports(layout, columns)
    families = defaultdict(list)
    for support in in_unit_interval, signed:
        for column in sorted(support) if 2 * len(support) <= len(columns) else ():
            words = _get_words(layout.headings[column])
            for key in zip((0, -1), words[:1] + words[-1:], strict=False):
                families[key, support is signed].append(column)
    others = [c for c in columns if c not in in_unit_interval and c not in signed]
    statistics: set[int] = set()
    for family in sorted(families.values(), key=len, reverse=True)[:_MAX_FAMILIES]:
        if len(family) < 2 or statistics.issuperset(family):
            continue
        is_signed = family[0] in signed
        rest = others if is_signed else [c for c in columns if c not in in_unit_interval]
        if not rest or (is_signed and len(family) < len(signed)):
            continue
        reference, members = Reference.read(layout, rest), Reference.read(layout, family).columns
        if not reference.columns or not members or any(map(reference.is_correlated, members)):
            continue
        if all(member.is_probability for member in members):
            statistics.update(family)
        elif is_signed and {*map(reference.assess, members)} == {Evidence.OTHER_QUANTITY}:
            names = [layout.get_names(rest), layout.get_names(family)]
            raise make_measures_error(names, layout.raw_table.name)
    return statistics


def _is_index(layout: Layout, column: int, samples: list[int]) -> bool:
    """Whether the column orders the rows, in a table whose samples are not ranks themselves."""
    if len(layout.rows) < MIN_ROWS or not is_enumeration(layout, column):
        return False
    return not is_enumeration(layout, samples[len(samples) // 2])

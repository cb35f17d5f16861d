"""Compares results, runs and result directories."""

import itertools
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias, overload

import pandas as pd

from genekin.clustering.comparison import Comparison, compare_results
from genekin.clustering.result import Result
from genekin.errors import InputError, format_list, format_unknown_name
from genekin.pipeline.settings_diff import diff_results, diff_runs
from genekin.storage.result_directory import RECORD, Run, load

Comparable: TypeAlias = "Result | Run | str | os.PathLike[str]"


@dataclass(frozen=True, eq=False, repr=False)
class RunComparison(Mapping[tuple[str, str], Comparison]):
    """Two runs' differences, as a mapping from each pair of analysis names to its `Comparison`.

    A name that both runs have is a key too. If there is one pair, the attributes of its
    `Comparison` are available directly.
    """

    settings: pd.DataFrame
    """`setting`, `first` and `second` for each difference in the config, inputs or software."""
    comparisons: Mapping[tuple[str, str], Comparison]
    unpaired_first: list[str]
    """The analyses of the first run that are in no pair."""
    unpaired_second: list[str]
    """The analyses of the second run that are in no pair."""
    errors: Mapping[tuple[str, str], str]
    """For each pair whose clusters cannot be compared, the reason."""

    @property
    def summary(self) -> pd.DataFrame:
        """A row for each pair: the names `first` and `second`, the scores and the row counts."""
        return pd.DataFrame(
            {"first": first, "second": second, **comparison.scores, **comparison.row_counts}
            for (first, second), comparison in self.comparisons.items()
        )

    def __getitem__(self, key: str | tuple[str, str]) -> Comparison:
        return self.comparisons[(key, key) if isinstance(key, str) else key]

    def __iter__(self) -> Iterator[tuple[str, str]]:
        return iter(self.comparisons)

    def __len__(self) -> int:
        return len(self.comparisons)

    def __getattr__(self, name: str) -> Any:
        is_delegated = hasattr(Comparison, name) or name in Comparison.__dataclass_fields__
        if name.startswith("_") or not is_delegated:
            raise AttributeError(name)
        if len(self) != 1:
            raise AttributeError(f"{name} belongs to one pair of analyses: {format_list(self)}")
        return getattr(next(iter(self.values())), name)

    def __repr__(self) -> str:
        settings = self.settings.to_string(index=False) if len(self.settings) else "Equal settings"
        return f"{settings}\n\n{self.summary.iloc[:, :4].to_string(index=False)}"


@overload
def compare(first: Result, second: Result) -> Comparison: ...
@overload
def compare(first: Comparable, second: Comparable) -> Comparison | RunComparison: ...
def compare(first: Comparable, second: Comparable) -> Comparison | RunComparison:
    """Compare the settings and the clusters of two results or runs, which may have different data.

    Rows are matched by id, and duplicate ids in order. Two runs' analyses are paired by name; if
    they share no name, each is paired with every analysis of the other run.

    Parameters
    ----------
    first, second : Result, Run or path
        A path is a result directory, or the subdirectory of one of its analyses.

    Returns
    -------
    Comparison or RunComparison
        For two results, a `Comparison`: `scores`, `adjusted_rand`, `only_first`, `only_second`, and
        the data frames `settings`, `correspondence`, `table`, `matches`, `overlaps` and `members`.
        Otherwise a mapping from pairs of analysis names to those, with `settings` and `summary`.

    Raises
    ------
    InputError
        If an argument is none of these, or if the results have no id in common.

    Examples
    --------
    >>> import genekin as gk
    >>> values = [[5, 1, 0], [6, 1, 0], [0, 1, 5], [0, 2, 6]]
    >>> first, second = (gk.cluster(values, name, k=2) for name in ("kmeans", "hierarchical"))
    >>> gk.compare(first, second).adjusted_rand
    1.0
    """
    if isinstance(first, Result) and isinstance(second, Result):
        return _compare_with_settings(first, second)
    (first_run, left), (second_run, right) = _resolve_results(first), _resolve_results(second)
    pairs = [(name, name) for name in left if name in right] or list(itertools.product(left, right))
    comparisons, errors = {}, {}
    for pair in pairs:
        try:
            comparisons[pair] = _compare_with_settings(left[pair[0]], right[pair[1]])
        except InputError as error:
            if first_run is None or second_run is None:
                raise
            errors[pair] = str(error)
    if first_run is not None and second_run is not None:
        settings = diff_runs(first_run, second_run, pairs)
    else:
        tables = [comparison.settings for comparison in comparisons.values()]
        if len(tables) > 1:
            prefixes = (f"{'/'.join(dict.fromkeys(pair))}." for pair in comparisons)
            tables = [
                t.assign(setting=p + t["setting"]) for p, t in zip(prefixes, tables, strict=True)
            ]
        settings = pd.concat(tables, ignore_index=True)
    unpaired_first, unpaired_second = (
        [name for name in results if all(name != pair[side] for pair in pairs)]
        for side, results in enumerate((left, right))
    )
    return RunComparison(settings, comparisons, unpaired_first, unpaired_second, errors)


def _compare_with_settings(first: Result, second: Result) -> Comparison:
    return replace(compare_results(first, second), settings=diff_results(first, second))


def _resolve_results(source: object) -> tuple[Run | None, Mapping[str, Result]]:
    """Return the run of `source`, if it has one, and the results that it selects."""
    if isinstance(source, Result):
        return None, {source.algorithm: source}
    if isinstance(source, Run):
        return source, source
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            f"expected two results, runs or result directories, not a {type(source).__name__}. "
            "For arrays of labels, use gk.score."
        )
    path = Path(os.path.abspath(source))  # noqa: PTH100 - also removes `..`, but follows no link
    if (path / RECORD).is_file() or not (path.parent / RECORD).is_file():
        return (run := load(source)), run
    if path.name not in (run := load(path.parent)):
        raise InputError(f"{source}: {format_unknown_name('analysis', path.name, run)}")
    return run, {path.name: run[path.name]}

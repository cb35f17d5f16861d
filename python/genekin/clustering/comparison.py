"""Measures the agreement between two results."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from genekin.clustering.correspondence import match_ids, relate_clusters, relate_layers
from genekin.clustering.result import Result, get_fit
from genekin.clustering.scoring import compute_agreement
from genekin.errors import InputError
from genekin.runtime.arrays import StringArray
from genekin.runtime.locks import cached_property

VERSUS = "versus_"
"""The prefix of the other analysis's name, in the names of a run's comparison table and score."""
SETTING_COLUMNS = ["setting", "first", "second"]
_MEASURES = ("adjusted_rand", "ami", "nmi", "rand", "jaccard")


@dataclass(frozen=True, eq=False)
class Comparison:
    """The agreement between two results, as `compare` returns it."""

    scores: dict[str, float]
    """`adjusted_rand`, `ami`, `nmi`, `rand` and `jaccard`, on the rows that both results assign;
    NaN for fewer than two. With layers, also `consensus`."""
    overlaps: pd.DataFrame
    """`first`, `second`, `rows` and `jaccard` for each overlapping cluster pair, including 0."""
    members: pd.DataFrame
    """`id`, `first` and `second` for each row that both results have."""
    only_first: StringArray
    """The ids that the second result lacks."""
    only_second: StringArray
    """The ids that the first result lacks."""
    layer_matches: pd.DataFrame | None = None
    """`correspondence`, if a result has overlapping layers."""
    settings: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=SETTING_COLUMNS))
    """`setting`, `first` and `second` for each difference in the settings, steps, data or seed."""

    @property
    def adjusted_rand(self) -> float:
        """The adjusted Rand index of the rows that both results assign; NaN for fewer than two."""
        return self.scores["adjusted_rand"]

    @property
    def table(self) -> pd.DataFrame:
        """The contingency table: row counts by cluster of `first` and cluster of `second`."""
        return pd.crosstab(self.members["first"], self.members["second"])

    @property
    def matches(self) -> pd.DataFrame:
        """For each cluster of `first`, its row of `overlaps` with the highest Jaccard index."""
        assigned = self.overlaps.query("first > 0 and second > 0")
        return assigned.loc[assigned.groupby("first")["jaccard"].idxmax()].reset_index(drop=True)

    @cached_property
    def correspondence(self) -> pd.DataFrame:
        """A row for each set of corresponding clusters, with its `relation`, such as `split`."""
        return relate_clusters(self.overlaps) if self.layer_matches is None else self.layer_matches

    @property
    def row_counts(self) -> dict[str, int]:
        """The numbers of rows, by the results that have them and that assign them to a cluster."""
        in_first, in_second = (self.members[name] > 0 for name in ("first", "second"))
        return {
            "shared": len(self.members),
            "only_first": len(self.only_first),
            "only_second": len(self.only_second),
            "clustered_in_both": int((in_first & in_second).sum()),
            "clustered_only_in_first": int((in_first & ~in_second).sum()),
            "clustered_only_in_second": int((~in_first & in_second).sum()),
        }

    def __repr__(self) -> str:
        return f"Adjusted Rand index {self.adjusted_rand:.3f}\n{self.table}"


def compare_results(first: Result, second: Result) -> Comparison:
    """Compare the clusters of two results, with the rows matched by id."""
    first_indices, second_indices = match_ids(first.ids, second.ids)
    if not len(first_indices):
        axes = f" The first clusters {first.axis}, and the second {second.axis}."
        raise InputError(
            f"the results share no id. One starts with {first.ids[0]!r}, and the other with "
            f"{second.ids[0]!r}." + axes * (first.axis != second.axis)
        )
    members = pd.DataFrame(
        {
            "id": first.ids[first_indices],
            "first": first.labels[first_indices],
            "second": second.labels[second_indices],
        }
    )
    overlaps = members.groupby(["first", "second"]).size().reset_index(name="rows")
    sizes = sum(overlaps.groupby(column)["rows"].transform("sum") for column in ("first", "second"))
    overlaps["jaccard"] = overlaps["rows"] / (sizes - overlaps["rows"])
    assigned = members.query("first > 0 and second > 0")
    labels = assigned["first"].to_numpy(), assigned["second"].to_numpy()
    agreement = compute_agreement(*labels) if len(assigned) > 1 else {}
    scores, layer_matches = {name: agreement.get(name, np.nan) for name in _MEASURES}, None
    if get_fit(first).layers or get_fit(second).layers:
        layer_matches, scores["consensus"] = relate_layers(first, second)
    unmatched_ids = np.delete(first.ids, first_indices), np.delete(second.ids, second_indices)
    return Comparison(scores, overlaps, members, *unmatched_ids, layer_matches)

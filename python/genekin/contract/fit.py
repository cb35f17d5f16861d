"""The return types of algorithms and validators."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

import pandas as pd

from genekin.runtime.arrays import Floats, IntArray


@dataclass(frozen=True, eq=False)
class Layer:
    """A bicluster, which may overlap others. It unpacks as `rows, columns`.

    Parameters
    ----------
    rows, columns : ndarray of int
        The indices of its members.
    """

    rows: IntArray
    """The row indices."""
    columns: IntArray
    """The column indices."""

    def __iter__(self) -> Iterator[IntArray]:
        return iter((self.rows, self.columns))


@dataclass(frozen=True)
class Check:
    """A statistic and the threshold that a verdict compares it with.

    Parameters
    ----------
    name, meaning : str
        The statistic's name and description.
    value, limit : float
        Its value and its threshold.
    direction : {"at least", "at most"}
        The comparison.
    """

    name: str
    """The statistic's name."""
    meaning: str
    """What it measures, for the report."""
    value: float
    """The observed value."""
    limit: float
    """The threshold, which is inclusive."""
    direction: Literal["at least", "at most"]
    """How `value` must compare with `limit` to pass."""

    @property
    def passed(self) -> bool:
        """Whether `value` satisfies the threshold."""
        return (
            self.value >= self.limit if self.direction == "at least" else self.value <= self.limit
        )

    def __str__(self) -> str:
        status = "passed" if self.passed else "failed"
        return f"{self.name} {self.value:.3g} ({self.direction} {self.limit:g}: {status})"


@dataclass(frozen=True)
class Verdict:
    """A decision on whether the data contain clusters.

    The optional arguments are documented at their fields.

    Parameters
    ----------
    structure : {"distinct", "continuum", "noise"}
        The decision.
    k : int
        The number of clusters.
    summary : str
        The headline of the report.
    """

    structure: Literal["distinct", "continuum", "noise"]
    """Separate clusters, continuous variation, or no structure."""
    k: int
    """The number of clusters; 0 for noise."""
    summary: str
    """The conclusion, for a non-specialist."""
    sure: Literal["clear", "borderline"] = "clear"
    """The confidence in the conclusion."""
    runners_up: Sequence[int] = ()
    """Other plausible values of k."""
    checks: Sequence[Check] = ()
    """The statistics behind the decision."""
    remarks: Sequence[str] = ()
    """Sentences that explain the confidence."""
    levels: Sequence[int] = ()
    """The supported k, from coarse to fine. Each is available as `Result.at(k)`."""

    def __str__(self) -> str:
        checks = [f"Checks: {'; '.join(map(str, self.checks))}."] if self.checks else []
        counts = ", ".join(map(str, self.levels))
        levels = [f"Levels, from coarse to fine: k = {counts}."] * (len(self.levels) > 1)
        return "\n".join([self.summary, *levels, *self.remarks, *checks])


@dataclass(frozen=True, eq=False)
class Fit:
    """A clustering of the rows that an algorithm received.

    Labels are zero-based here. The framework renumbers them 1..k for the user. The keyword-only
    arguments are optional, and documented at their fields.

    Parameters
    ----------
    labels : ndarray of int, shape (row_count,)
        Each row's cluster.

    Examples
    --------
    >>> import numpy as np
    >>> from genekin.plugin import Fit
    >>> Fit(np.array([0, 0, 1, -1]), scores={"bic": -12.5}).scores
    {'bic': -12.5}
    """

    labels: IntArray
    """Each row's cluster, from 0, or -1 for none. With `layers`, the row's strongest layer."""
    _: KW_ONLY
    k: int | None = None
    """The number of clusters, if the last ones may be empty or the requested k was infeasible."""
    memberships: Floats | None = None
    """Shape (row_count, k). Column `c` belongs to label `c`."""
    confidence: Floats | None = None
    """Each row's assignment confidence, from 0 to 1. By default its membership, or else its
    silhouette."""
    tree: Floats | None = None
    """A linkage matrix of the rows, in SciPy's format."""
    column_tree: Floats | None = None
    """A linkage matrix of the columns, for a two-way heat map."""
    layers: Sequence[Layer] = ()
    """Overlapping biclusters. Layer `c` belongs to label `c`."""
    column_labels: IntArray | None = None
    """Each column's cluster, from a method that clusters the columns too."""
    draws: IntArray | None = None
    """Shape (draw_count, row_count): equally valid labelings, over which a refit's score is
    averaged."""
    posterior: IntArray | None = None
    """Shape (draw_count, row_count): a sampler's partitions, which give the co-clustering
    probabilities. The partition of a resample has -1 for the rows that it omits."""
    ordered: bool = False
    """Whether the order of the labels is meaningful. It is then preserved, with empty clusters."""
    relative: bool = False
    """Whether the fit ignores each gene's mean. The figures then show centered genes."""
    parameters: Mapping[str, Floats] = field(default_factory=dict)
    """Arrays whose entry `c` belongs to label `c`. They become attributes of the `Result`."""
    cluster_axes: Mapping[str, int] = field(default_factory=dict)
    """By parameter: how many of its leading axes are indexed by label. The default is 2 for a
    symmetric k x k matrix, and otherwise 1."""
    row_values: Mapping[str, Floats] = field(default_factory=dict)
    """Numeric arrays whose entry `i` belongs to row `i`, such as outlier scores or an embedding.
    They become attributes of the `Result`, in the input's order, with NaN for an excluded row."""
    scores: Mapping[str, float] = field(default_factory=dict)
    """Measures of this fit, such as `bic`. They are written to scores.tsv."""
    details: Mapping[str, Any] = field(default_factory=dict)
    """JSON-serializable values. `details["model"]` becomes `result.model`."""
    tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    """Tables by name. A column `cluster` of labels is renumbered, and a column `row` of row indices
    becomes `id`."""
    notes: Sequence[str] = ()
    """Warnings for the user."""
    verdict: Verdict | None = None
    """Whether the data contain clusters, from a method that tests it."""


@dataclass(frozen=True)
class NoFit:
    """Replaces the `Fit` at an infeasible k, so that the other k are still fitted.

    Parameters
    ----------
    reason : str
        Why the fit failed.
    """

    reason: str
    """A phrase for the warning to the user."""


@dataclass(frozen=True, eq=False)
class Assessment:
    """The result of a validator.

    The optional arguments are documented at their fields.

    Parameters
    ----------
    scores : mapping of int to mapping of str to float
        The scores by k, then by measure.

    Examples
    --------
    >>> from genekin.plugin import Assessment
    >>> Assessment({2: {"coverage": 0.9}, 3: {"coverage": 0.8}}).scores[3]
    {'coverage': 0.8}
    """

    scores: Mapping[int, Mapping[str, float]]
    """By k, then by measure. An undefined score is NaN, with the reason in `notes`."""
    tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    """Tables by name. Of one with columns `k` and `cluster`, the workbook shows the selected k."""
    notes: Sequence[str] = ()
    """Warnings for the user."""
    baselines: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    """By knee measure: its value at k = 1, and the decrease that is possible without structure."""
    errors: Mapping[str, Mapping[int, float]] = field(default_factory=dict)
    """By measure, then by k: the standard error. The measure then selects the first k on which the
    next improves by at most one standard error."""
    choices: Mapping[str, tuple[int, str]] = field(default_factory=dict)
    """By measure with a custom selection rule: the selected k, and the reason as a phrase."""

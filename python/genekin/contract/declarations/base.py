"""The base class of all declarations, and the types that their fields share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal, TypeAlias

import pandas as pd

from genekin.contract.fit import Fit
from genekin.data.matrix import Matrix
from genekin.runtime.arrays import BoolArray

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Tables(dict[str, pd.DataFrame]):
    """A result's tables by name, as `figures` and `describe` receive them.

    Parameters
    ----------
    tables : mapping of str to DataFrame
        The tables of the algorithm and of the validators.
    data : Matrix
        The rows that were clustered. Available as an attribute, as are `k` and `fit`.
    k : int
        The selected number of clusters.
    fit : Fit
        The fit at `k`.
    """

    def __init__(self, tables: Mapping[str, pd.DataFrame], data: Matrix, k: int, fit: Fit) -> None:
        super().__init__(tables)
        self.data, self.k, self.fit = data, k, fit


DrawFunction: TypeAlias = Callable[[Tables, "Figure"], None]
"""Draws on an empty matplotlib figure, which is omitted if it stays empty. The function's docstring
is the caption."""

ClusterDescriptions: TypeAlias = Mapping[str, Mapping[Any, str | Sequence[str]]]
"""Entries for the report's cluster summaries: by heading, then by cluster, a string or a list."""

ExclusionMasks: TypeAlias = Mapping[str, BoolArray]
"""Masks of the rows to exclude, by the reason that is recorded for them."""


@dataclass(frozen=True)
class Measure:
    """A score that can select k, and that the report plots against k.

    Parameters
    ----------
    name : str
        The key in `Fit.scores` or `Assessment.scores`.
    best : {"highest", "lowest", "knee"}
        The selection rule.
    title, caveat : str, optional
        Text for the report.
    """

    name: str
    """The key of the score, and the value of `choose` that selects k by it."""
    best: Literal["highest", "lowest", "knee"]
    """Which value selects k. Use `knee` for a measure that keeps decreasing with k."""
    title: str = ""
    """The name to display. By default, `name`."""
    caveat: str = ""
    """A sentence for the figure's caption."""


@dataclass(frozen=True, eq=False)
class Plugin:
    """The fields that all declarations share.

    Parameters
    ----------
    name : str
        The name in configs.
    summary, title, cite, cite_if : optional
        Documentation for the help and the methods text. Keyword-only.
    """

    kind: ClassVar[str]
    """The kind of plugin, as messages and hook names spell it."""
    name: str
    """Unique within its kind. It starts with a letter, and consists of a-z, 0-9 and `_`."""
    _: KW_ONLY
    summary: str = ""
    """One sentence for `genekin plugins`."""
    title: str = ""
    """The name for a paper's methods section, such as "k-means"."""
    cite: Sequence[str] = ()
    """The literature references of the method."""
    cite_if: Callable[[Any], bool] | None = None
    """`cite_if(settings)` returns whether `cite` applies to a run. By default it always does."""

    def get_citations(self, settings: Any) -> Sequence[str]:
        """Return the references that apply to a run.

        Parameters
        ----------
        settings : Settings
            The plugin's validated settings.

        Returns
        -------
        sequence of str
        """
        return self.cite if self.cite_if is None or self.cite_if(settings) else ()

"""Holds the quality assessment of the samples, and formats its messages."""

from collections.abc import Mapping
from dataclasses import dataclass

import pandas as pd

from genekin.data.axis_metadata import AxisMetadata
from genekin.errors import InputError, format_count, format_list
from genekin.runtime.arrays import BoolArray, Floats, IntArray

OUTLIER = "outlier"
"""The `flag` of an outlying sample in `SampleQuality.table`."""
SWAPPED = "swapped"
"""The `flag` of a sample whose label seems swapped, in `SampleQuality.table`."""
_MAX_NAMED_COUNT = 10


@dataclass(frozen=True, eq=False)
class SampleQuality:
    """The quality of each retained sample of `samples`. Indices refer to that order."""

    samples: AxisMetadata
    """The samples that were assessed."""
    table: pd.DataFrame
    """`id`, `depth`, `correlation` and `flag`."""
    evidence: Mapping[str, str]
    """By id: why a sample is flagged, or why an unusual one is not."""
    is_counts: bool
    """Whether the input values are read counts."""
    quartiles: Floats
    """Shape (sample_count, 3): the quartiles of each sample's input values."""
    components: Floats
    """Shape (sample_count, component_count): the principal component scores."""
    variance_fractions: Floats
    """The fraction of the variance that each principal component explains."""
    correlated_samples: IntArray
    """The samples in `correlations`: all or, of many, a subset."""
    correlations: Floats
    """The correlation matrix of `correlated_samples`."""

    def get_mask(self, flag: str) -> BoolArray:
        """Return a mask of the samples that have a flag.

        Parameters
        ----------
        flag : str
            `OUTLIER`, `SWAPPED`, or an empty string for no flag.

        Returns
        -------
        ndarray of bool
        """
        mask: BoolArray = (self.table["flag"] == flag).to_numpy()
        return mask

    def describe_samples(self, flag: str) -> str:
        """List the samples that have a flag, with their evidence.

        Parameters
        ----------
        flag : str
            As in `get_mask`.

        Returns
        -------
        str
            Empty if no such sample has evidence.
        """
        names = [name for name in self.samples.ids[self.get_mask(flag)] if name in self.evidence]
        return format_list((f"{name} ({self.evidence[name]})" for name in names), _MAX_NAMED_COUNT)

    def list_warnings(self, retained: AxisMetadata) -> list[str]:
        """Return a message for each kind of suspicious sample that is still included.

        Parameters
        ----------
        retained : AxisMetadata
            The samples after preprocessing.

        Returns
        -------
        list of str
        """
        is_included = retained.reasons[self.samples.retained_indices] == ""
        templates = {
            OUTLIER: "outliers are included: {}. The step `exclude_outliers` excludes them",
            SWAPPED: "samples that seem swapped are included under their given labels: {}",
            "": "these samples are unusual, but not flagged: {}",
        }
        return [
            template.format(described)
            for flag, template in templates.items()
            if (described := self.describe_samples(flag)) and is_included[self.get_mask(flag)].any()
        ]

    def describe_exclusions(self, retained: AxisMetadata) -> str:
        """Return the headline's sentences on the flagged samples that were excluded.

        Parameters
        ----------
        retained : AxisMetadata
            The samples after preprocessing.

        Returns
        -------
        str
            Empty if there are none.
        """
        is_excluded, sentences = retained.reasons[self.samples.retained_indices] != "", []
        for flag, noun in (OUTLIER, "outlier"), (SWAPPED, "swapped sample"):
            if len(names := self.samples.ids[self.get_mask(flag) & is_excluded]):
                listed = format_list(names, _MAX_NAMED_COUNT)
                sentences.append(f"Excluded {format_count(len(names), noun)}: {listed}.")
        return " ".join(sentences)


class SampleSwapError(InputError):
    """Sample labels appear to be swapped.

    Parameters
    ----------
    message : str
        The error message.
    quality : SampleQuality, optional
        A run writes its tables and figures before it stops.
    """

    def __init__(self, message: str, quality: SampleQuality | None = None) -> None:
        super().__init__(message)
        self.quality = quality

"""Removes each sample's bias that depends on the genes' mean level."""

import numpy as np
from pydantic import Field

from genekin import kernel
from genekin.plugin import Dataset, Settings, Transform


class DetrendSettings(Settings):
    degree: int = Field(2, ge=0, le=5)
    """The degree of the polynomial in the genes' mean. 0 subtracts only each sample's mean."""


def remove_trend(data: Dataset, settings: DetrendSettings) -> Dataset:
    """Subtract from each sample the least-squares trend of its deviations from the gene means.

    Size factors leave such a trend in low counts: the shallower a sample, the lower its logs.
    """
    means = np.nan_to_num(kernel.compute_column_means(data.values.T))
    deviations = np.nan_to_num(data.values - means[:, None])
    basis = np.vander((means - means.mean()) / (means.std() or 1), settings.degree + 1)
    trend = basis @ np.linalg.lstsq(basis, deviations, rcond=None)[0]
    return data.with_values(data.values - trend, slope=lambda: 1)


PLUGIN = Transform(
    "detrend",
    remove_trend,
    DetrendSettings,
    title="removal of each sample's trend in the genes' mean level",
    summary="For logs: subtracts each sample's smooth trend in the genes' mean level.",
)

"""The model behind a dataset of principal components."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from genekin.data.axis_metadata import AxisMetadata
from genekin.data.matrix import Axis
from genekin.data.sparse import SparseValues
from genekin.runtime.arrays import Floats
from genekin.runtime.parallel import limit_blas_threads


def list_component_names(component_count: int) -> list[str]:
    """Return `PC1`, `PC2` and so on."""
    return [f"PC{number}" for number in range(1, component_count + 1)]


@dataclass(frozen=True, eq=False, repr=False)
class PrincipalComponents:
    """The projection that replaced the genes, or the samples, of a dataset by components.

    The entries of the replaced axis are called features here. The scores are
    `(values - means) / scales @ loadings`.

    Parameters
    ----------
    reduced_axis : {"genes", "samples"}
        The replaced axis.
    features : AxisMetadata
        Its metadata.
    means, scales, loadings, variances : ndarray
        The fitted model.
    total_variance : float
        The sum of the scaled features' variances.
    step_index : int
        The number of steps that preceded the projection.
    """

    reduced_axis: Axis
    """The axis that the components replace."""
    features: AxisMetadata
    """The metadata of that axis. Its retained entries are those in the components."""
    means: Floats
    """Each feature's mean."""
    scales: Floats
    """Each feature's divisor: its standard deviation, or 1."""
    loadings: Floats
    """Features x components, with orthonormal columns."""
    variances: Floats
    """The sample variance of each component, in descending order."""
    total_variance: float
    """The sum of the scaled features' variances."""
    step_index: int
    """The index in `Dataset.steps` of the step that computed the components."""

    @property
    def variance_table(self) -> pd.DataFrame:
        """Each `component`, its `variance`, and its `fraction` of the total variance."""
        return pd.DataFrame(
            {
                "component": list_component_names(len(self.variances)),
                "variance": self.variances,
                "fraction": self.variances / self.total_variance,
            }
        )

    @property
    def loading_table(self) -> pd.DataFrame:
        """Every input feature's `id`, `note` (why it was excluded) and loadings (NaN if it was)."""
        loadings = self.features.expand_to_input(self.loadings, np.nan).T
        columns = dict(zip(list_component_names(len(loadings)), loadings, strict=True))
        return pd.DataFrame(
            {"id": self.features.input_ids, "note": self.features.reasons, **columns}
        )

    def project(self, values: Floats | SparseValues) -> Floats:
        """Return the scores of observations. A missing value is taken as the feature's mean.

        Parameters
        ----------
        values : ndarray or SparseValues, shape (observation_count, feature_count)
            In the retained features, in their order.

        Returns
        -------
        ndarray, shape (observation_count, component_count)
            NaN for an observation with no value.
        """
        weights = self.loadings / self.scales[:, None]
        with limit_blas_threads():
            if isinstance(values, SparseValues):
                scores = values.multiply(weights)
                scores -= self.means @ weights
                return scores
            centered = values - self.means
            centered[is_missing := np.isnan(centered)] = 0
            scores = centered @ weights
        scores[is_missing.all(axis=1)] = np.nan
        return scores

    def __repr__(self) -> str:
        feature_count, component_count = self.loadings.shape
        fraction = self.variances.sum() / self.total_variance
        return (
            f"<PrincipalComponents: {component_count} of {feature_count:,} {self.reduced_axis}, "
            f"with {fraction:.1%} of the variance>"
        )

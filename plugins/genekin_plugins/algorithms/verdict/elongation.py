"""Refits a mixture with components that may each be elongated along one axis.

Spherical components tile an elongated cluster. Here they are merged by the integrated completed
likelihood (ICL; Biernacki, Celeux and Govaert 2000), which is BIC less the entropy of the
memberships, so that overlapping tiles of a skewed or curved cluster are merged too.
"""

from typing import NamedTuple

import numpy as np

from genekin.plugin import Floats
from genekin_plugins.algorithms.verdict.mixture import (
    MIN_PRICED_ROWS,
    Components,
    Mixture,
    Moments,
    SphericalModel,
    compute_between_scatters,
    merge_components,
)
from genekin_plugins.algorithms.verdict.space import Space

# The entropy of the memberships per row, for two equal Gaussians that are about 5 SDs apart.
_MIN_OVERLAP_ENTROPY = 0.03
# The best split of a uniform gradient of n rows changes ICL / 2 by 0 with an SD of 0.55 sqrt(n). A
# penalty of this factor times the square root of each size makes a split cost 3 such SDs.
_GRADIENT_PENALTY = 3 * 0.55 / (2**0.5 - 1)


class Shapes(NamedTuple):
    """Each component's covariance: `variance * (I + (ratio - 1) * outer(axis, axis))`."""

    axes: Floats
    variances: Floats
    ratios: Floats

    def compute_covariance(self, index: int) -> Floats:
        axis = self.axes[index]
        spike = (self.ratios[index] - 1) * np.outer(axis, axis)
        return np.asarray(self.variances[index] * (np.eye(len(axis)) + spike))


class _AxialMoments(NamedTuple):
    moments: Moments
    """With the pooled variance across the axes."""
    axial_scatters: Floats
    """The weighted sums of squares along each component's first principal axis."""
    shapes: Shapes


class ElongatedModel(SphericalModel):
    """A component has a separate variance along its first principal axis, if that improves BIC."""

    def compute_axis_penalties(self, sizes: Floats) -> Floats:
        return np.asarray(self.dimension * np.log(sizes.clip(MIN_PRICED_ROWS)))

    def score_axes(
        self, sizes: Floats, scatters: Floats, axial_scatters: Floats, pooled: float
    ) -> Floats:
        """Return each component's gain in BIC / 2 from an axis, or 0 if there is none."""
        dimension = self.dimension
        transverse_scatters = (scatters - axial_scatters).clip(0) / (dimension - 1)
        gains = dimension * self.compute_deviances(sizes, scatters / dimension, pooled)
        gains -= (dimension - 1) * self.compute_deviances(sizes, transverse_scatters, pooled)
        gains -= self.compute_deviances(sizes, axial_scatters, pooled)
        return np.asarray((gains - self.compute_axis_penalties(sizes)).clip(0) / 2)

    def summarize_axes(self, memberships: Floats, precisions: Floats) -> _AxialMoments:
        moments = self.compute_moments(memberships, precisions)
        sizes, _, centres, scatters, pooled = moments
        axial_scatters, axes = self.compute_axes(memberships, precisions, centres)
        has_axis = self.score_axes(sizes, scatters, axial_scatters, pooled) > 0
        transverse_scatters = (scatters - has_axis * axial_scatters).clip(0)
        transverse_scatters /= self.dimension - has_axis
        pooled = max(transverse_scatters.sum() / max((sizes - 1).sum(), 1), self.min_variance)
        variances = self.shrink_variances(sizes, transverse_scatters, pooled)
        ratios = has_axis * self.shrink_variances(sizes, axial_scatters, pooled) / variances
        shapes = Shapes(axes, variances, ratios.clip(1))
        return _AxialMoments(moments._replace(pooled_variance=pooled), axial_scatters, shapes)

    def fit_components(self, memberships: Floats, precisions: Floats) -> Components:
        moments, _, (axes, variances, ratios) = self.summarize_axes(memberships, precisions)
        sizes, centres, has_axis = moments.sizes, moments.centres, ratios > 1
        factors = np.column_stack([axes, np.zeros(len(axes)), -(axes * centres).sum(axis=1)])
        factors *= np.sqrt((1 - 1 / ratios) / variances)[:, None]
        distances = self.compute_distances(centres, variances)
        distances -= np.square(factors.astype(self.features.dtype) @ self.features.T)
        penalties = self.compute_penalties(sizes) + has_axis * self.compute_axis_penalties(sizes)
        normalizers = self.normalize(variances) + np.log(ratios)
        return Components(sizes, distances, normalizers, penalties.sum())

    def score_pairs(self, memberships: Floats, precisions: Floats) -> tuple[Floats, Floats]:
        moments, axial_scatters, shapes = self.summarize_axes(memberships, precisions)
        sizes, _, centres, scatters, pooled = moments

        def score_with_axes(sizes: Floats, scatters: Floats, axial_scatters: Floats) -> Floats:
            gains = self.score_axes(sizes, scatters, axial_scatters, pooled)
            gains -= _GRADIENT_PENALTY * np.sqrt(sizes)
            return self.score_components(sizes, scatters, pooled) + gains

        # A pair's scatter matrix is a multiple of I plus three outer products: one for each axis
        # and one for the offset. Their 3 x 3 Gram matrix has the same leading eigenvalue.
        transverse_scatters = (scatters - axial_scatters).clip(0) / (self.dimension - 1)
        spikes = shapes.axes * np.sqrt((axial_scatters - transverse_scatters).clip(0))[:, None]
        between_scatters, offsets = compute_between_scatters(moments), centres[:, None] - centres
        offsets *= np.sqrt(between_scatters / (offsets**2).sum(axis=2).clip(1e-30))[..., None]
        vectors = np.stack(np.broadcast_arrays(spikes[:, None], spikes, offsets), axis=2)
        leading_eigenvalues = np.linalg.eigvalsh(vectors @ vectors.swapaxes(2, 3))[..., -1]
        return score_with_axes(sizes, scatters, axial_scatters), score_with_axes(
            np.add.outer(sizes, sizes),
            np.add.outer(scatters, scatters) + between_scatters,
            np.add.outer(transverse_scatters, transverse_scatters) + leading_eigenvalues,
        )

    def score_mixture(self, mixture: Mixture) -> float:
        """Return ICL / 2 less the gradient penalty. The entropy excludes the background."""
        memberships = mixture.memberships[:-1].clip(1e-30)
        entropy = -np.vdot(memberships, np.log(memberships / memberships.sum(axis=0)))
        penalty = _GRADIENT_PENALTY * np.sqrt(memberships.sum(axis=1)).sum()
        return mixture.bic - float(entropy + penalty)

    def estimate_lost_entropies(self, memberships: Floats) -> Floats:
        """Return 0 for two overlapping components, as ICL has no entropy term to lose.

        Infinity prevents one axis from spanning two small clusters that do not overlap.
        """
        entropies, sizes = (
            super().estimate_lost_entropies(memberships),
            memberships[:-1].sum(axis=1),
        )
        overlaps = entropies[:-1, :-1] >= _MIN_OVERLAP_ENTROPY * np.minimum.outer(sizes, sizes)
        entropies[:-1, :-1] = np.where(overlaps, 0, np.inf)
        return entropies


def fit_elongated_mixture(space: Space, mixture: Mixture) -> tuple[Mixture, Shapes] | None:
    """Alternate EM with merging from `mixture`. `None` means that only the background remains."""
    model = ElongatedModel(space, mixture.dtype)
    mixture = merge_components(model, model.run_em(mixture.memberships, mixture.precisions))
    if not mixture.component_count:
        return None
    return mixture, model.summarize_axes(mixture.memberships.clip(1e-30), mixture.precisions).shapes

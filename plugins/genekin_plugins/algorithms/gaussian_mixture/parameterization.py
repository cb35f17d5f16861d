"""Convert rows to the kernel's coordinates for each model, and parameters back to columns.

Every model is fitted to the same projection of the rows, so the likelihoods are comparable.
Rotation-invariant models are fitted in a basis of the subspace. The others use the original columns
and treat the null directions as unobserved. Results therefore depend on neither the basis nor the
column order.
"""

from dataclasses import dataclass, field
from typing import Literal, Self

import numpy as np

from genekin import kernel
from genekin.plugin import Floats
from genekin_plugins.algorithms.gaussian_mixture.subspace import Subspace

Parameterization = Literal["diagonal", "projected", "embedded"]
"""`diagonal`: the original columns, with variances only. `projected`: a basis of the subspace.
`embedded`: that basis, with a covariance model defined on the original columns."""


@dataclass(frozen=True)
class NoiseComponent:
    """A uniform mixture component over the bounding box of the rows."""

    log_volume: float
    log_ranges: list[float]
    """The log range of each non-constant column."""

    @classmethod
    def from_bounding_box(cls, space: Subspace, rows: Floats) -> Self:
        """Use the smaller of the column-aligned and principal-axis boxes, as mclust does."""
        log_ranges = np.log(np.fmax.reduce(rows) - np.fmin.reduce(rows))
        volumes = [] if len(space.null_space) else [log_ranges.sum()]
        if len(rows) > space.dimensions:
            projected = np.nan_to_num(rows) @ space.basis
            axes = np.linalg.eigh(projected.T @ projected).eigenvectors
            if (extents := np.ptp(projected @ axes, axis=0)).all():
                volumes.append(np.log(extents).sum())
        volume = min(volumes, default=log_ranges.mean() * space.dimensions)
        return cls(float(volume), log_ranges.tolist())

    def compute_log_densities(self, space: Subspace, rows: Floats) -> Floats:
        """Return each row's log density; a missing value removes its column's volume factor."""
        ranges = np.array(self.log_ranges)
        log_factors = ranges - ranges.mean() + self.log_volume / space.dimensions
        densities: Floats = np.isnan(rows) @ log_factors - self.log_volume
        return densities


@dataclass(frozen=True, eq=False)
class Parameterizer:
    space: Subspace
    rows: Floats
    """The centered values of the non-constant columns."""
    noise: NoiseComponent | None
    degrees_of_freedom: float | None
    _kernel_rows: dict[Parameterization, kernel.MixtureRows] = field(default_factory=dict)

    def select_form(self, model: str, *, blocks: bool) -> Parameterization:
        supports_diagonal = not len(self.space.null_space) or self.space.contrasts
        if self.space.dimensions == 1 or (model[1] == "I" and not supports_diagonal):
            return "projected"
        if model[2] == "I":
            return "diagonal" if supports_diagonal else "embedded"
        return "embedded" if blocks and len(self.space.null_space) else "projected"

    def compute_coordinates(self, form: Parameterization) -> Floats:
        """Return the rows in the coordinates of `form`, with missing values set to 0."""
        filled = np.nan_to_num(self.rows)
        if not len(self.space.null_space):
            return filled
        return filled @ self.space.basis if form == "projected" else self.space.project_rows(filled)

    def get_kernel_rows(self, form: Parameterization) -> kernel.MixtureRows:
        form = "projected" if form == "embedded" else form
        if form not in self._kernel_rows:
            self._kernel_rows[form] = self._build_kernel_rows(form)
        return self._kernel_rows[form]

    def _build_kernel_rows(self, form: Parameterization) -> kernel.MixtureRows:
        space, is_missing, degrees_of_freedom = (
            self.space,
            np.isnan(self.rows),
            self.degrees_of_freedom,
        )
        noise = self.noise.compute_log_densities(space, self.rows) if self.noise else None
        if form == "diagonal":
            rows = self.rows
            if space.contrasts:
                # One observed value defines no contrast, so it can represent an empty row.
                rows = np.where(
                    is_missing.all(axis=1, keepdims=True), [0] + [np.nan] * space.dimensions, rows
                )
                rows = rows - np.nanmean(rows, axis=1, keepdims=True)
            return kernel.MixtureRows.prepare_diagonal(
                rows, contrasts=space.contrasts, noise=noise, degrees_of_freedom=degrees_of_freedom
            )
        rows = self.compute_coordinates(form)
        return kernel.MixtureRows.prepare_dense(
            rows, space.basis, is_missing, noise=noise, degrees_of_freedom=degrees_of_freedom
        )

    def to_column_parameters(
        self, form: Parameterization, fitted: kernel.Components
    ) -> dict[str, Floats]:
        """Return `means`, `variances` and any non-diagonal `covariances` over all columns."""
        space, (_, means, covariances) = self.space, fitted
        if form != "diagonal":
            means = means @ space.basis.T
        if form == "projected" and len(space.null_space):
            if covariances.ndim == 2:
                covariances = covariances[:, None] * np.eye(space.dimensions)
            covariances = space.basis @ covariances @ space.basis.T
        parameters = {"means": np.tile(space.centre, (len(means), 1))}
        parameters["means"][:, space.is_varying] += space.project_rows(means)
        if covariances.ndim == 3:
            parameters["covariances"] = np.zeros((*parameters["means"].shape, len(space.centre)))
            parameters["covariances"][:, np.outer(space.is_varying, space.is_varying)] = (
                covariances.reshape(len(means), -1)
            )
            covariances = np.diagonal(covariances, axis1=1, axis2=2)
        parameters["variances"] = np.zeros_like(parameters["means"])
        parameters["variances"][:, space.is_varying] = covariances
        return parameters

    def evaluate_mixture(self, weights: Floats, parameters: dict[str, Floats]) -> kernel.Mixture:
        """Evaluate the rows under `parameters` from `to_column_parameters`."""
        space, varying = self.space, self.space.is_varying
        means, variances = (
            space.centre_rows(parameters["means"]),
            parameters["variances"][:, varying],
        )
        if "covariances" in parameters:
            covariances = parameters["covariances"][:, varying][:, :, varying]
        elif not len(space.null_space) or space.contrasts:
            return self.get_kernel_rows("diagonal").evaluate_components(
                kernel.Components(weights, means, variances)
            )
        else:
            covariances = variances[:, None] * np.eye(variances.shape[1])
        moments = means @ space.basis, space.basis.T @ covariances @ space.basis
        return self.get_kernel_rows("projected").evaluate_components(
            kernel.Components(weights, *moments)
        )

"""Subtracts the fitted effects of batches, subjects and covariates, but not of the groups."""

from dataclasses import replace

import numpy as np

from genekin import kernel
from genekin.plugin import (
    UNCORRECTED,
    Dataset,
    Floats,
    InputError,
    IntArray,
    Settings,
    Transform,
    build_design,
    count_levels,
    find_components,
    fit_factors,
    require_separable_batches,
)

# A component is structure if its variance exceeds the largest of pure noise by this factor.
_MIN_EIGENVALUE_RATIO = 1.5


class RemoveBatchSettings(Settings):
    subjects: bool = True
    """Whether each subject's mean is subtracted too."""
    keep_structure: bool = False
    """For groups that the sample sheet does not name, as in a cohort: the batch effect is
    estimated separately from the principal components within the batches. A subtype that is more
    frequent in one batch is then not removed as that batch's effect."""


def remove_batch(data: Dataset, settings: RemoveBatchSettings) -> Dataset:
    if "spread" in data.cells:
        raise InputError("the replicates are merged already. Put this step before `replicates`.")
    design, values = build_design(data.columns), data.observed
    if not ({"batch", "subject"} & set(data.columns.fields) or design.covariates):
        raise InputError(
            "no batch or subject is known. Give a sample sheet, and name its column as `batch`, "
            "`subject` or `covariate` under `data`."
        )
    require_separable_batches(data.columns)
    groups = design.select_protected_factor()
    corrected = data.values
    terms = [groups, design.batch, *design.covariates]
    if design.batch.any() or design.covariates:
        fit = fit_factors(values, terms)
        effects = _center_within(fit.predict(terms, start=1), values, 0 * groups)
        if settings.keep_structure:
            residuals = np.nan_to_num(values - fit.predict(terms))
            effects = _remove_shared_directions(effects, residuals)
        values, corrected = values - effects, corrected - effects
    if settings.subjects and design.subject.any():
        # A difference between subjects that share no group belongs to the groups.
        terms.insert(2, design.subject)
        effects = fit_factors(values, terms).predict(terms, start=1)
        components = find_components(groups, design.subject)
        corrected = corrected - _center_within(effects, values, components)
    cells = dict(data.cells)
    if "read_counts" not in cells and not data.components:
        cells.setdefault(UNCORRECTED, data.values)
    return replace(data, cells=cells).with_values(corrected)


def _center_within(effects: Floats, values: Floats, codes: IntArray) -> Floats:
    """Return `effects` less their mean over the observed samples of each level of `codes`."""
    observed = np.where(np.isnan(values), np.nan, effects)
    means = kernel.compute_cluster_means(observed.T, codes, count_levels(codes)).T
    return np.asarray(effects - np.nan_to_num(means)[:, codes])


def _remove_shared_directions(effects: Floats, residuals: Floats) -> Floats:
    """Project `effects` off the residuals' principal components that exceed the noise level."""
    variances, scores = kernel.gram_eigendecomposition(residuals, of_rows=False)
    positive = variances[variances > 1e-10 * variances.max()]
    if len(positive) < 2:
        return effects
    # The median eigenvalue estimates the mean eigenvalue of the noise.
    edge = np.median(positive) * kernel.compute_noise_edge((len(positive), max(residuals.shape)))
    is_structure = variances > _MIN_EIGENVALUE_RATIO * edge
    loadings = residuals @ scores[:, is_structure] / np.sqrt(variances[is_structure])
    # Noise tilts each loading away from its true direction, by about this squared cosine.
    alignment = 1 - np.median(positive) / variances[is_structure]
    return np.asarray(effects - loadings @ (loadings.T @ effects / alignment[:, None]))


PLUGIN = Transform(
    "remove_batch",
    remove_batch,
    RemoveBatchSettings,
    title="removal of batch and subject effects by a linear model",
    summary="Subtracts the fitted effects of batches, subjects and covariates.",
)

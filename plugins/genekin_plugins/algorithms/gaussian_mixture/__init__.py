"""Fit Gaussian mixtures under mclust's covariance models, and select one by BIC or ICL."""

from collections.abc import Callable, Sequence
from dataclasses import asdict

import numpy as np
import pandas as pd

from genekin.plugin import (
    Algorithm,
    Fit,
    Floats,
    IntArray,
    Matrix,
    Measure,
    Need,
    NoFit,
    format_count,
    format_list,
)
from genekin_plugins.algorithms.gaussian_mixture.figure import draw_bic
from genekin_plugins.algorithms.gaussian_mixture.grid import (
    Candidate,
    rank_candidates,
    search_models,
)
from genekin_plugins.algorithms.gaussian_mixture.initialization import build_initial_partitions
from genekin_plugins.algorithms.gaussian_mixture.models import (
    MAX_DENSE_COLUMNS,
    CovarianceModels,
    get_column_blocks,
)
from genekin_plugins.algorithms.gaussian_mixture.parameterization import (
    NoiseComponent,
    Parameterizer,
)
from genekin_plugins.algorithms.gaussian_mixture.settings import (
    DIAGONAL,
    MULTIVARIATE,
    GaussianMixture,
)
from genekin_plugins.algorithms.gaussian_mixture.subspace import Subspace

# Each component stores several matrices, so wide data are fitted one k at a time.
_MAX_BATCH_ENTRIES = 200_000
# The measured number of arrays that a fit allocates for each component.
_VECTORS_PER_COMPONENT, _MATRICES_PER_COMPONENT = 10, 1
_BIC_COLUMNS = (
    "model",
    "k",
    "loglik",
    "df",
    "bic",
    "icl",
    "start",
    "iterations",
    "converged",
    "reason",
)


def fit(
    data: Matrix,
    settings: GaussianMixture,
    ks: Sequence[int],
    rng_for: Callable[[int], np.random.Generator],
) -> list[Fit | NoFit]:
    space = Subspace.from_values(data.values, data.observed)
    rows, blocks = space.centre_rows(data.values), get_column_blocks(data.columns, settings.blocks)
    noise = NoiseComponent.from_bounding_box(space, rows) if settings.outliers == "noise" else None
    parameterizer = Parameterizer(space, rows, noise, _get_degrees_of_freedom(settings))
    models = CovarianceModels(
        parameterizer, settings, None if blocks is None else blocks[space.is_varying]
    )
    partitions = build_initial_partitions(data, models, ks, rng_for)
    if sum(ks) * rows.shape[1] ** 2 <= _MAX_BATCH_ENTRIES:
        candidates = search_models(models, partitions)
    else:
        candidates = [
            candidate for k in ks for candidate in search_models(models, {k: partitions[k]})
        ]

    table, notes = _build_bic_table(candidates), _describe_subspace(data, space)
    fits: list[Fit | NoFit] = []
    for k in ks:
        candidates_at_k = [candidate for candidate in candidates if candidate.k == k]
        best_first = rank_candidates(candidates_at_k, settings.criterion)
        failure = NoFit(
            f"every model failed ({candidates_at_k[0].name}: {candidates_at_k[0].reason})"
        )
        fits.append(_build_fit(best_first[0], models, table, notes) if best_first else failure)
    return fits


def predict(data: Matrix, settings: GaussianMixture, fitted: Fit) -> Fit:
    parameters, details = dict(fitted.parameters), fitted.details
    weights, varying = parameters["weights"], parameters["variances"][0] > 0
    null_space = np.reshape(details["empty_directions"], (-1, varying.sum()))
    space = Subspace(weights @ parameters["means"] / weights.sum(), varying, null_space)
    noise = NoiseComponent(**details["noise_box"]) if details["noise_box"] else None
    if noise:
        weights = np.append(weights, details["noise_weight"])
    mixture = Parameterizer(
        space, space.centre_rows(data.values), noise, _get_degrees_of_freedom(settings)
    ).evaluate_mixture(weights, parameters)
    labels, memberships = _assign_labels(mixture.compute_memberships(), len(parameters["means"]))
    return Fit(labels, memberships=memberships, scores={"loglik": mixture.loglik})


def _get_degrees_of_freedom(settings: GaussianMixture) -> float | None:
    return settings.degrees_of_freedom if settings.outliers == "t" else None


def _assign_labels(memberships: Floats, k: int) -> tuple[IntArray, Floats]:
    """Return the labels and memberships; rows of the noise component get the label -1."""
    labels = memberships.argmax(axis=1)
    return np.where(labels < k, labels, -1), memberships[:, :k]


def _build_fit(
    candidate: Candidate, models: CovarianceModels, table: pd.DataFrame, notes: Sequence[str]
) -> Fit:
    assert candidate.best_fit
    parameterizer, k, mixture = models.parameterizer, candidate.k, candidate.best_fit
    (labels, memberships), components = (
        _assign_labels(mixture.compute_memberships(), k),
        mixture.get_components(),
    )
    convergence_warning = (
        f"{candidate.name} at k = {k} did not converge in {mixture.iterations} iterations. "
        "Raise max_iterations"
    )
    trace = pd.DataFrame(
        {"iteration": np.arange(mixture.iterations) + 1, "loglik": mixture.get_trace()}
    )
    return Fit(
        labels,
        k=k,
        memberships=memberships,
        parameters={
            "weights": components.weights[:k],
            **parameterizer.to_column_parameters(models.get_form(candidate.name), components),
        },
        cluster_axes={"means": 1, "variances": 1},
        scores=candidate.compute_scores(),
        details={
            "model": candidate.name,
            "df": candidate.parameter_count,
            "start": candidate.init_name,
            "iterations": mixture.iterations,
            "converged": mixture.converged,
            "dimensions": parameterizer.space.dimensions,
            "empty_directions": parameterizer.space.null_space.tolist(),
            "noise_weight": float(components.weights[k:].sum()),
            "noise_box": parameterizer.noise and asdict(parameterizer.noise),
        },
        tables={"bic": table, "trace": trace},
        notes=[*notes, *([] if mixture.converged else [convergence_warning])],
    )


def _build_bic_table(candidates: Sequence[Candidate]) -> pd.DataFrame:
    rows = [
        {
            "model": candidate.name,
            "k": candidate.k,
            "df": candidate.parameter_count,
            **candidate.compute_scores(),
            "start": candidate.init_name,
            "iterations": candidate.best_fit.iterations if candidate.best_fit else 0,
            "converged": bool(candidate.best_fit and candidate.best_fit.converged),
            "reason": candidate.reason,
        }
        for candidate in candidates
    ]
    return pd.DataFrame(rows, columns=_BIC_COLUMNS)


def _describe_subspace(data: Matrix, space: Subspace) -> list[str]:
    notes = []
    if not space.is_varying.all():
        notes.append(
            f"constant columns were excluded from the mixture: "
            f"{format_list(data.columns.ids[~space.is_varying])}"
        )
    if len(space.null_space):
        cause = (
            "the rows all have the same mean, as standardized rows do"
            if space.contrasts
            else "some columns are linear combinations of the others"
        )
        notes.append(
            f"the data are rank-deficient ({cause}), so the mixture was fitted in the "
            f"{format_count(space.dimensions, 'dimension')} remaining of {space.is_varying.sum():,}"
        )
    return notes


def estimate_memory(data: Matrix, settings: GaussianMixture, ks: Sequence[int]) -> Need:
    """Estimate the peak memory: each model's fit at every k, and all initializations of one k."""
    (row_count, column_count), model_names = data.shape, settings.models or MULTIVARIATE
    component_count = sum(ks) + 3 * max(ks)
    full_count = sum(name not in DIAGONAL for name in model_names)
    diagonal_count = len(model_names) - full_count
    full_count *= column_count <= MAX_DENSE_COLUMNS and (row_count > column_count or settings.prior)
    entry_count = (
        component_count
        * column_count
        * (
            _VECTORS_PER_COMPONENT * (diagonal_count + full_count)
            + _MATRICES_PER_COMPONENT * full_count * column_count
        )
    )
    return Need(
        8 * (entry_count + 3 * row_count * (sum(ks) + column_count)),
        "Use fewer values of k, or only diagonal `models` such as [EII, VVI].",
    )


PLUGIN = Algorithm(
    "gaussian_mixture",
    fit,
    GaussianMixture,
    every_k=True,
    default_k=range(1, 10),
    missing=True,
    predict=predict,
    measures=[
        Measure(
            "bic", "highest", "BIC", "It compares fits to the same values, and not transformations."
        ),
        Measure("icl", "highest", "ICL"),
    ],
    criterion="criterion",
    diagnostic_tables=("trace",),
    figures={"bic": draw_bic},
    memory=estimate_memory,
    soft=True,
    sort_rows=True,
    title="Gaussian mixture models",
    summary="Gaussian mixtures under mclust's 14 covariance models, chosen by BIC.",
    cite=[
        "Celeux and Govaert 1995, Pattern Recognition 28:781",
        "Fraley and Raftery 2002, Journal of the American Statistical Association 97:611",
    ],
)

"""Fuzzy c-means (Bezdek 1981), with the fuzzifier that Mfuzz estimates."""

import numpy as np
from matplotlib.figure import Figure
from pydantic import Field
from scipy.spatial.distance import cdist

from genekin.plugin import (
    Algorithm,
    Fit,
    Floats,
    Matrix,
    NoFit,
    Settings,
    Tables,
    hookimpl,
    stop_if_asked,
)

GENEKIN_CONTRACT = 1


class CMeans(Settings):
    m: float | None = Field(None, gt=1)
    """The fuzzifier: near 1, this is k-means. By default it is estimated from the matrix shape."""
    core: float = Field(0, ge=0, lt=1)
    """A row whose highest membership is below this threshold is in no cluster."""
    starts: int = Field(5, ge=1)
    max_iterations: int = Field(300, ge=1)


def estimate_fuzzifier(row_count: int, column_count: int) -> float:
    """Return the minimum m at which shuffled data give no clusters (Schwämmle and Jensen 2010)."""
    exponent = -0.0406 * np.log(row_count) - 0.1134
    return (
        1
        + (1418 / row_count + 22.05) / column_count**2
        + (12.33 / row_count + 0.243) * column_count**exponent
    )


def compute_memberships(squared_distances: Floats, m: float) -> Floats:
    """Return rows x clusters memberships. Ratios to the nearest distance cannot overflow."""
    nearest = squared_distances.min(axis=1, keepdims=True)
    ratios = np.divide(
        nearest, squared_distances, out=np.ones_like(squared_distances), where=squared_distances > 0
    )
    weights = ratios ** (1 / (m - 1))
    return weights / weights.sum(axis=1, keepdims=True)


def optimize_centres(
    rows: Floats, centres: Floats, m: float, max_iterations: int
) -> tuple[float, Floats, bool]:
    """Return the objective, the centers, and whether they converged."""
    previous_objective = np.inf
    for _ in range(max_iterations):
        stop_if_asked()
        squared_distances = cdist(rows, centres, "sqeuclidean")
        weights = compute_memberships(squared_distances, m) ** m
        objective, totals = float((weights * squared_distances).sum()), weights.sum(axis=0)[:, None]
        if previous_objective - objective <= 1e-9 * objective:
            return objective, centres, True
        centres = np.divide(weights.T @ rows, totals, out=centres.copy(), where=totals > 0)
        previous_objective = objective
    return previous_objective, centres, False


def assign_rows(rows: Floats, centres: Floats, m: float, core: float) -> tuple[np.ndarray, Floats]:
    memberships = compute_memberships(cdist(rows, centres, "sqeuclidean"), m)
    return np.where(memberships.max(axis=1) >= core, memberships.argmax(axis=1), -1), memberships


def fit(data: Matrix, settings: CMeans, k: int, rng: np.random.Generator) -> Fit | NoFit:
    rows, m = data.values, settings.m or float(estimate_fuzzifier(*data.shape))
    # Identical initial centers never separate.
    if len(distinct_rows := np.unique(rows, axis=0)) < k:
        return NoFit(f"k = {k} exceeds the {len(distinct_rows)} distinct rows")
    initializations = (rng.choice(distinct_rows, k, replace=False) for _ in range(settings.starts))
    runs = (
        optimize_centres(rows, initial, m, settings.max_iterations) for initial in initializations
    )
    objective, centres, converged = min(runs, key=lambda run: run[0])
    labels, memberships = assign_rows(rows, centres, m, settings.core)
    warning = f"c-means did not converge at k = {k}. Raise `max_iterations`."
    return Fit(
        labels,
        memberships=memberships,
        parameters={"centres": centres},
        scores={"objective": objective},
        details={"m": m},
        notes=[] if converged else [warning],
    )


def predict(data: Matrix, settings: CMeans, fitted: Fit) -> Fit:
    centres, m = fitted.parameters["centres"], fitted.details["m"]
    labels, memberships = assign_rows(data.values, centres, m, settings.core)
    return Fit(labels, memberships=memberships)


def draw_memberships(tables: Tables, figure: Figure) -> None:
    """Each row's highest membership. Near the dotted line, all its memberships are equal."""
    axes = figure.add_subplot(xlabel="highest membership", ylabel="rows")
    axes.hist(tables.fit.memberships.max(axis=1), bins=40, range=(0, 1))
    axes.axvline(1 / tables.k, color="black", linestyle=":")


@hookimpl
def genekin_algorithms() -> list[Algorithm]:
    return [
        Algorithm(
            "cmeans",
            fit,
            CMeans,
            soft=True,
            predict=predict,
            figures={"memberships": draw_memberships},
            title="fuzzy c-means",
            summary="Fuzzy c-means, as in Mfuzz: each gene has a membership in every cluster.",
            cite=[
                "Futschik and Carlisle 2005, J Bioinform Comput Biol 3:965",
                "Schwämmle and Jensen 2010, Bioinformatics 26:2841",
            ],
        )
    ]

"""Computes Mardia's (1970) and Aitchison's (1986) statistics and the Box-Cox power.

All functions require complete rows.
"""

import math

import numpy as np

from genekin.plugin import Floats, stop_if_asked
from genekin_plugins.transforms.power import compute_box_cox_from_logs

UNIFORMITY = ("anderson_darling", "cramer_von_mises", "watson")


def whiten_rows(rows: Floats) -> Floats:
    """Center the rows and make their scatter matrix the identity. Leading axes are batches."""
    centred = rows - rows.mean(axis=-2, keepdims=True)
    cholesky_factor = np.linalg.cholesky(centred.swapaxes(-1, -2) @ centred)
    whitened_rows: Floats = centred @ np.linalg.inv(cholesky_factor).swapaxes(-1, -2)
    return whitened_rows


def run_mardia_tests(rows: Floats) -> dict[str, float]:
    from scipy import special

    row_count, column_count = rows.shape
    whitened_rows = whiten_rows(rows) * math.sqrt(row_count)
    # The sum of the cubed products of all pairs of rows is that of the squared third moments.
    skewness = 0.0
    for column in whitened_rows.T:
        stop_if_asked()
        skewness += float((((whitened_rows.T * column) @ whitened_rows) ** 2).sum()) / row_count**2
    kurtosis = float(((whitened_rows**2).sum(axis=1) ** 2).mean())
    excess = (kurtosis - column_count * (column_count + 2)) / math.sqrt(
        8 * column_count * (column_count + 2) / row_count
    )
    return {
        "skewness": skewness,
        "skewness_p": special.chdtrc(math.comb(column_count + 2, 3), row_count * skewness / 6),
        "kurtosis": kurtosis,
        "kurtosis_p": math.erfc(abs(excess) / math.sqrt(2)),
    }


def estimate_box_cox_power(rows: Floats) -> float:
    """Return the maximum-likelihood Box-Cox power, common to all columns of the positive `rows`."""
    from scipy import optimize

    # With each column divided by its geometric mean, the Jacobian is 1.
    logs = np.log(rows) - np.log(rows).mean(axis=0)

    def compute_cost(power: float) -> float:
        with np.errstate(over="ignore", invalid="ignore"):
            values = compute_box_cox_from_logs(logs, power)
            log_determinant = float(np.linalg.slogdet(np.atleast_2d(np.cov(values.T)))[1])
        return log_determinant if math.isfinite(log_determinant) else 1e300

    grid_power = min(np.linspace(-2, 2, 17), key=compute_cost)
    return float(
        optimize.minimize_scalar(
            compute_cost, bounds=(max(grid_power - 0.25, -2), min(grid_power + 0.25, 2))
        ).x
    )


def _standardize_columns(columns: Floats) -> Floats:
    centred = columns - columns.mean(axis=-1, keepdims=True)
    scaled: Floats = centred / centred.std(axis=-1, ddof=1, keepdims=True)
    return scaled


def transform_marginals(columns: Floats) -> Floats:
    """Map each column to values that are uniform under normality. The last axis indexes rows."""
    from scipy import special

    uniform: Floats = special.ndtr(_standardize_columns(columns))
    return uniform


def transform_angles(first: Floats, second: Floats) -> Floats:
    """Map column pairs to angles that are uniform under normality; NaN for a collinear pair."""
    first, second = _standardize_columns(first), _standardize_columns(second)
    r = (first * second).sum(axis=-1, keepdims=True) / (first.shape[-1] - 1)
    residual = (first - r * second) / np.sqrt(np.where(1 - r**2 > 1e-12, 1 - r**2, np.nan))
    uniform: Floats = np.arctan2(second, residual) / (2 * np.pi) % 1
    return uniform


def transform_radii(rows: Floats) -> Floats:
    """Map the rows' Mahalanobis distances to values that are uniform under normality."""
    from scipy import special

    row_count, column_count = rows.shape[-2:]
    uniform: Floats = special.chdtr(
        column_count, (row_count - 1) * (whiten_rows(rows) ** 2).sum(axis=-1)
    )
    return uniform


def compute_uniformity(values: Floats) -> Floats:
    """Return the three statistics named in `UNIFORMITY`, along a new last axis."""
    stop_if_asked()
    u, row_count = np.sort(values).clip(1e-300, 1 - 1e-16), values.shape[-1]
    odd_numbers = np.arange(1, 2 * row_count, 2)
    anderson_darling = -row_count - (np.log(u) + np.log1p(-u[..., ::-1])) @ odd_numbers / row_count
    cramer_von_mises = ((u - odd_numbers / (2 * row_count)) ** 2).sum(axis=-1) + 1 / (
        12 * row_count
    )
    return np.stack(
        [
            anderson_darling,
            cramer_von_mises,
            cramer_von_mises - row_count * (u.mean(axis=-1) - 0.5) ** 2,
        ],
        axis=-1,
    )


def simulate_null_statistics(
    kind: str, row_count: int, column_count: int, draw_count: int, rng: np.random.Generator
) -> Floats:
    """Return the sorted values of each statistic in standard normal samples.

    The distribution is the same under every normal distribution, because each kind of test
    estimates the mean and the covariance.
    """
    shape = {
        "marginal": (row_count,),
        "angle": (2, row_count),
        "radius": (row_count, column_count),
    }[kind]
    batch_size, batches = 100_000 // math.prod(shape) + 1, []
    for start in range(0, draw_count, batch_size):
        samples = rng.standard_normal((min(batch_size, draw_count - start), *shape))
        if kind == "angle":
            batches.append(compute_uniformity(transform_angles(samples[:, 0], samples[:, 1])))
        else:
            batches.append(
                compute_uniformity(
                    transform_radii(samples) if kind == "radius" else transform_marginals(samples)
                )
            )
    return np.sort(np.concatenate(batches).T)

"""The coordinates in which rows are judged, and the test for a shared pattern."""

from dataclasses import dataclass, replace

import numpy as np

from genekin import kernel
from genekin.plugin import BoolArray, Floats, IntArray, run_all
from genekin_plugins.algorithms.mcmc import (
    centre_columns,
    compute_visiting_order,
    scale_to_unit_rms,
)

# With more columns than this, or than rows, the components that are only noise are dropped.
_MAX_COLUMNS = 50
_SIGN_FLIPS = 5
_MIN_RELATIVE_VARIANCE = 1e-8


@dataclass(frozen=True)
class Space:
    """The rows in a canonical order and scale, so that the input's order and units play no part."""

    points: Floats
    """Rows x dimensions: the columns, or the leading principal components."""
    whitened: Floats | None
    """Only if `points` are components: all components, with the strongest scaled down."""
    row_order: IntArray
    """The input index of each row of `points`."""
    flat_variance: float | None
    """For standardized rows: the variance in each dimension, about 0, of rows that are noise."""
    dimension: int
    """The degrees of freedom of a row of `points`."""
    pattern: float
    """The leading eigenvalue, over the largest that random sign flips give."""
    is_embedding: bool
    """The columns are uncorrelated by construction, so `pattern` means nothing."""
    is_round_by_construction: bool = False
    """`points` were rescaled to make components round, even those that only tile a cluster."""
    proxy_rows: IntArray | None = None
    """Only if noise was added to discrete values: the index of the point nearest to each row."""
    is_repeated: BoolArray | None = None
    """Only if many continuous rows are identical: the rows that repeat an earlier one."""

    def take_rows(self, indices: IntArray) -> "Space":
        """Return the space of the rows at ascending `indices`, with the `pattern` of all rows."""
        if len(indices) == len(self.points):
            return self
        whitened = None if self.whitened is None else self.whitened[indices]
        return replace(
            self,
            points=self.points[indices],
            whitened=whitened,
            row_order=self.row_order[indices],
            proxy_rows=None,
            is_repeated=None if self.is_repeated is None else self.is_repeated[indices],
        )

    def restore_order(self, values: np.ndarray) -> np.ndarray:
        """Return one value per row of `points` in the input's order, equal for identical rows."""
        values = values if self.proxy_rows is None else values[self.proxy_rows]
        return values[np.argsort(self.row_order)]


def is_standardized(values: Floats) -> bool:
    """Return whether all rows have mean 0 and the same SD, up to the rounding in a file."""
    means, sds = values.mean(axis=1), values.std(axis=1)
    near = (np.abs(means) <= 0.02 * sds) & (np.abs(sds - np.median(sds)) <= 0.02 * sds)
    return bool(sds.all() and near.mean() > 0.99)


def has_equal_norms(values: Floats) -> bool:
    """Return whether all rows have one length, as after `standardize` with `center: false`."""
    norms = np.linalg.norm(values, axis=1)
    return bool(values.shape[1] > 2 and norms.all() and np.ptp(norms) <= 1e-6 * norms[0])


def build_space(values: Floats, rng: np.random.Generator) -> Space:
    """Order and scale the rows, and project wide ones on their significant components."""
    is_centred = is_standardized(values)
    on_sphere = is_centred or has_equal_norms(values)
    scaled = scale_to_unit_rms(centre_columns(values))[0]
    row_order, column_order = compute_visiting_order(scaled)
    scaled = kernel.normalize_rows(values, centre=is_centred) if on_sphere else scaled
    # Rounded, since the order of the columns changes the last digits of a standardized row.
    points = scaled.astype(np.float32)[row_order].take(column_order, axis=1).astype(float)
    row_count, column_count = points.shape
    centred = points - points.mean(axis=0)
    variances, axes = compute_principal_axes(centred)
    dimension, pattern, whitened = len(variances), 0.0, None
    if dimension:
        null_variance = _estimate_null_variance(centred, is_centred, rng)
        pattern = variances[0] / null_variance
        if column_count > (_MAX_COLUMNS if on_sphere else min(_MAX_COLUMNS, row_count)):
            # Each component is compared with the mean of those from it on, so that strong ones do
            # not hide weak ones.
            tail_means = np.cumsum(variances[::-1])[::-1] / np.arange(dimension, 0, -1)
            is_signal = variances / tail_means > null_variance / tail_means[0]
            whitened = (points @ axes.T) / np.sqrt(variances + variances.mean())
            whitened = np.nan_to_num(kernel.normalize_rows(whitened, centre=False))
            points = points @ _extend_axes(axes[: is_signal.argmin() or None], points, on_sphere).T
            dimension = points.shape[1]
        elif on_sphere:
            # Centering and scaling take one degree of freedom each, and repeated columns add none.
            dimension = max(
                min(column_count - is_centred - 1, dimension + max(column_count - row_count, 0)), 1
            )
    flat_variance = 1 / (column_count - is_centred) if on_sphere else None
    return Space(
        points, whitened, row_order, flat_variance, dimension, pattern, _is_embedding(centred)
    )


def _extend_axes(axes: Floats, points: Floats, on_sphere: bool) -> Floats:
    """Add the direction of the mean profile, which tells a shared response from noise."""
    if not on_sphere:
        return axes
    mean = points.mean(axis=0)
    remainder = mean - axes @ mean @ axes
    return np.vstack([axes, remainder / max(float(np.linalg.norm(remainder)), 1e-6)])


def compute_principal_axes(centred: Floats) -> tuple[Floats, Floats]:
    """Return the sums of squares along the principal axes, descending, and the axes in rows."""
    is_wide = centred.shape[1] > len(centred)
    squares, vectors = kernel.gram_eigendecomposition(centred, of_rows=is_wide)
    retained = np.flatnonzero(squares > _MIN_RELATIVE_VARIANCE * max(squares[-1], 1e-20))[::-1]
    squares, vectors = squares[retained], vectors[:, retained].T
    return squares, vectors @ centred / np.sqrt(squares)[:, None] if is_wide else vectors


def _estimate_null_variance(
    centred: Floats, is_row_centred: bool, rng: np.random.Generator
) -> float:
    """Return the largest leading sum of squares among copies with random signs.

    Sign flips keep the variance of each row and column (Hong, Sheng and Dobriban 2020).
    """

    def measure_leading_fraction(is_positive: BoolArray) -> float:
        flipped = centred * (2 * is_positive.view(np.int8) - 1)
        flipped -= flipped.mean(axis=0)
        if is_row_centred:
            flipped -= flipped.mean(axis=1, keepdims=True)
        gram = flipped @ flipped.T if flipped.shape[1] > len(flipped) else flipped.T @ flipped
        return float(np.linalg.eigvalsh(gram)[-1] / max(gram.trace(), 1e-300))

    signs = [rng.integers(2, size=centred.shape, dtype=bool) for _ in range(_SIGN_FLIPS)]
    # Each concurrent task holds a copy of the matrix.
    largest = max(0, *run_all(measure_leading_fraction, signs, "sign flips", most=2))
    return float((largest or 1) * np.vdot(centred, centred))


def _is_embedding(centred: Floats) -> bool:
    """Return whether the columns are far less correlated than chance allows."""
    if not 2 <= centred.shape[1] < len(centred):
        return False
    gram = centred.T @ centred
    norms = np.sqrt(gram.diagonal())
    return bool(np.all(np.triu(np.abs(gram), 1) <= 1e-3 * np.outer(norms, norms)))

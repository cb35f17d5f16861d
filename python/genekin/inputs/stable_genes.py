"""Selects the genes that do not respond to the experiment, from their residual profiles.

Where 30% of the genes rise, a sample's median is the 71st percentile of the others, 0.57 SD too
high. A gene's profile over all samples separates the two groups far better than one value does,
so the stable genes are selected by profile. No rule here depends on the base of the logs.
"""

import numpy as np

from genekin.runtime.arrays import BoolArray, Floats

# With fewer genes, the sampling error of a subset exceeds the bias of the median of all genes.
MIN_GENE_COUNT = 20
_MAX_ITERATIONS = 30
_MAX_COMPONENTS = 10
_MAX_INLIER_Z = 2.5
_MIN_MODE_FRACTION = 0.45
# A stable minority has `_MIN_MINORITY_FRACTION` of the genes. Its radius and its distance from the
# median offsets are under `_MAX_MINORITY_DISTANCE` times the median distance of a gene.
_MIN_MINORITY_FRACTION, _MAX_MINORITY_DISTANCE = 0.15, 0.5
_MAD_PER_SD = 0.6745
# On residuals scaled to a maximum of 1, smaller differences are rounding error and count as ties.
_TOLERANCE = 1e-9
_BLOCK_VALUE_COUNT = 1 << 16
# Up to this many samples, forming the Gram matrix is faster than eight products with the rows.
_MAX_GRAM_SIZE = 500


def estimate_center(residuals: Floats) -> Floats:
    """Return the mean profile of the stable genes; without any, 0 retains the median offsets."""
    is_stable, is_isolated = select_central_minority(residuals)
    if not is_isolated and (is_in_majority := _select_stable_genes(residuals)).any():
        is_stable = is_in_majority
    return np.asarray(is_stable.astype(float) @ residuals / max(is_stable.sum(), 1))


def select_central_minority(residuals: Floats) -> tuple[BoolArray, bool]:
    """Return the mask of a tight group of genes near the median offsets; empty if there is none.

    Where most genes respond, the flat ones are still the group amid the responses. It is found
    by mean shift from the median. Also return whether a nearly empty shell surrounds it.
    """
    center, distances = np.zeros(residuals.shape[1]), np.sqrt(sum_squares(residuals))
    max_distance = _MAX_MINORITY_DISTANCE * np.median(distances)
    for _ in range(_MAX_ITERATIONS):
        radius = np.quantile(distances, _MIN_MINORITY_FRACTION)
        previous, center = center, residuals[distances <= radius].mean(axis=0)
        distances = _compute_distances(residuals, center)
        if np.linalg.norm(center - previous) <= 0.02 * radius:
            break
    is_central = max(radius, np.linalg.norm(center)) < max_distance
    mask = np.asarray((distances <= 1.5 * radius) & is_central)
    return mask, bool(np.count_nonzero(distances <= 3 * radius) < 1.25 * mask.sum())


def _select_stable_genes(residuals: Floats) -> BoolArray:
    """Return the mask of the genes that are near the mode in each direction of the responses.

    The trimming is symmetric about the mode, so it adds no bias where no gene responds. If the
    mode holds only a minority, it is one cluster among others, and the mask is empty.
    """
    scale = max(residuals.max(), -residuals.min())
    scores = residuals @ compute_directions(residuals, len(residuals) // MIN_GENE_COUNT) / scale
    # A gene with one extreme value would dominate the mean of that sample.
    squares = sum_squares(residuals) / scale / scale
    is_stable: BoolArray = squares <= 10 * np.median(squares) + _TOLERANCE
    for column in np.ascontiguousarray(scores.T):
        is_stable = _trim_around_mode(column, is_stable)
    # Where all genes vary more in some directions, as between subjects, no principal component
    # need separate the responding genes. The direction of greatest skewness does.
    for _ in range(2):
        whitened = _whiten_scores(scores, is_stable)
        direction = _find_skewed_direction(whitened[is_stable])
        is_stable = _trim_around_mode(whitened @ direction, is_stable)
    leading = scores[:, :3]
    deviations = np.abs(leading - leading[is_stable].mean(axis=0))
    is_near = deviations <= 2 * _MAX_INLIER_Z * leading[is_stable].std(axis=0) + _TOLERANCE
    is_majority = is_near.all(axis=1).mean() >= _MIN_MODE_FRACTION
    return is_stable if is_majority else np.zeros_like(is_stable)


def _trim_around_mode(projections: Floats, mask: BoolArray) -> BoolArray:
    """Return `mask` without the genes whose `projections` are far from the mode."""
    center, sd = estimate_mode(projections[mask])
    trimmed: BoolArray = mask & (np.abs(projections - center) <= _MAX_INLIER_Z * sd + _TOLERANCE)
    return trimmed if trimmed.sum() >= MIN_GENE_COUNT // 2 else mask


def _find_skewed_direction(whitened: Floats) -> Floats:
    """Maximize the third moment of a projection by fixed-point iteration from each axis."""
    directions = np.eye(whitened.shape[1])
    for _ in range(10):
        directions = whitened.T @ (whitened @ directions) ** 2
        directions /= np.maximum(np.linalg.norm(directions, axis=0), _TOLERANCE)
    projections = whitened @ directions
    return np.asarray(directions[:, (projections * projections * projections).sum(axis=0).argmax()])


def estimate_mode(values: Floats) -> tuple[float, float]:
    """Return the center and the SD of the largest mode.

    It starts from the shortest half (Rousseeuw 1984), and iterates on the values near the center.
    """
    values = np.sort(values)
    half = len(values) // 2
    widths = values[half:] - values[: len(values) - half]
    starts = np.flatnonzero(widths <= widths.min() + _TOLERANCE)
    center = float(np.mean(values[starts] + widths[starts] / 2))
    sd = max_sd = float(widths.min() / 2 / _MAD_PER_SD)
    for _ in range(_MAX_ITERATIONS):
        radius = 2 * sd + _TOLERANCE
        near = values[
            values.searchsorted(center - radius) : values.searchsorted(center + radius, "right")
        ]
        if not len(near):
            break
        # A normal distribution that is truncated at 2 SDs retains 0.88 of its SD.
        sd = float(np.clip(near.std() / 0.88, max_sd / 2, sd))
        previous, center = center, float(near.mean())
        if center == previous:
            break
    return center, sd


def compute_directions(residuals: Floats, max_count: int) -> Floats:
    """Return, in columns, the leading principal directions of the rows scaled to unit length."""
    count = max(1, min(max_count, _MAX_COMPONENTS, residuals.shape[1] - 1))
    norms = np.maximum(np.sqrt(sum_squares(residuals)), 1e-300)[:, None]
    # Subspace iteration is linear in the size of the matrix. Its start is independent of row order.
    start_rows = np.argsort(-norms[:, 0])[: 3 * _MAX_COMPONENTS]
    basis, gram = (residuals[start_rows] / norms[start_rows]).T, None
    if residuals.shape[1] <= min(_MAX_GRAM_SIZE, len(residuals)):
        unit_blocks = (
            residuals[block] / norms[block] for block in list_row_blocks(residuals, 1024)
        )
        gram = sum(rows.T @ rows for rows in unit_blocks)

    def multiply_gram(vectors: Floats) -> Floats:
        if gram is None:
            return np.asarray(residuals.T @ (residuals @ vectors / norms / norms))
        return np.asarray(gram @ vectors)

    for _ in range(3):
        basis = np.linalg.qr(multiply_gram(basis))[0]
    rotation = np.linalg.eigh(basis.T @ multiply_gram(basis))[1][:, ::-1]
    return np.asarray(basis @ rotation[:, :count])


def _whiten_scores(scores: Floats, mask: BoolArray) -> Floats:
    """Transform `scores` so that the rows in `mask` have mean 0 and unit covariance."""
    centered = scores - scores[mask].mean(axis=0)
    variances, axes = np.linalg.eigh(centered[mask].T @ centered[mask] / mask.sum())
    return np.asarray(centered @ axes / np.sqrt(np.maximum(variances, 1e-12)))


def list_row_blocks(values: Floats, min_size: int = 8) -> list[slice]:
    """Return slices of the rows of `values` whose temporary arrays fit in the CPU cache."""
    size = max(_BLOCK_VALUE_COUNT // values.shape[1], min_size)
    return [slice(start, start + size) for start in range(0, len(values), size)]


def _compute_distances(residuals: Floats, center: Floats) -> Floats:
    """Return the Euclidean distance of each row of `residuals` from `center`."""
    blocks = list_row_blocks(residuals)
    squares = [sum_squares(residuals[block] - center) for block in blocks]
    return np.asarray(np.sqrt(np.concatenate(squares)))


def sum_squares(rows: Floats) -> Floats:
    return np.asarray(np.einsum("ij,ij->i", rows, rows))

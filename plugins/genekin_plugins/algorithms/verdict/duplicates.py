"""Keeps sets of identical rows from being judged as clusters with no variance.

Discrete values, such as counts or calls, make rows identical by coincidence. Continuous rows are
identical only if they were repeated, for example by a join with an annotation table.
"""

from dataclasses import replace

import numpy as np

from genekin import kernel
from genekin.plugin import Floats, IntArray
from genekin_plugins.algorithms.verdict.space import Space, is_standardized

_MAX_UNIQUE_FRACTION = 0.9
# Up to this many unique rows, or two for each column, are taken as patterns without noise.
_MAX_PATTERN_COUNT = 10
# So are continuous rows that occur at least this often on average.
_MIN_PATTERN_SIZE = 4
# A row is discrete if its typical step is at least this fraction of the way to the nearest row.
_MIN_RELATIVE_STEP = 0.5
# A spacing over this many times an adjacent one separates groups of values, and is not a step.
_MAX_STEP_RATIO = 2
# The SD of the noise, in steps. The density between two adjacent values is then 88% of theirs.
_RELATIVE_SD = 0.4
# Points have about unit scale, and standardizing leaves rounding errors in equal values.
_DECIMALS = 5


def resolve_duplicates(space: Space, rng: np.random.Generator) -> Space:
    """Return `space` with noise added to discrete values, or with its repeated rows marked.

    It is unchanged if few rows are duplicates, or if the rows are copies of exact patterns.
    """
    points = space.points.round(_DECIMALS)
    max_unique_count = _MAX_UNIQUE_FRACTION * len(points)
    if len(np.unique(points[:, :1])) > max_unique_count:
        return space
    rows, first_indices, codes = np.unique(points, axis=0, return_index=True, return_inverse=True)
    if not max(_MAX_PATTERN_COUNT, 2 * rows.shape[1]) < len(rows) <= max_unique_count:
        return space
    codes, on_sphere = codes.ravel(), space.flat_variance is not None
    neighbors = kernel.Distances.between(rows, "euclidean").find_neighbours(2 * space.dimension)
    steps = _estimate_steps(rows, neighbors, on_sphere=on_sphere)
    distances = np.linalg.norm(rows - rows[neighbors[:, 0]], axis=1)
    is_discrete = np.sqrt((steps**2).mean(axis=1)) >= _MIN_RELATIVE_STEP * distances
    if on_sphere:
        # The spacings within a row of a few continuous values are large too, but none of them is 0.
        is_discrete &= ~np.diff(np.sort(rows, axis=1), axis=1).all(axis=1)
    is_duplicate = first_indices[codes] != np.arange(len(points))
    if is_discrete[codes[is_duplicate]].mean() > 0.5:
        noisy = _add_noise(space, steps[codes], rng)
        proxy_rows = kernel.find_nearest_centres(rows, noisy)[codes]
        return replace(space, points=noisy, proxy_rows=proxy_rows)
    if len(points) >= _MIN_PATTERN_SIZE * len(rows):
        return space
    return replace(space, is_repeated=is_duplicate)


def _estimate_steps(unique_rows: Floats, neighbors: IntArray, *, on_sphere: bool) -> Floats:
    """Return the distance from each value to the next one that is possible.

    Standardizing gives each row another scale, so then only the values of one row are compared. A
    row with two values far apart overstates its step, and so its neighbors' median is a limit.
    """
    steps = np.apply_along_axis(_measure_spacings, int(on_sphere), unique_rows)
    if not on_sphere:
        return steps
    return np.asarray(steps.clip(max=np.median(steps.max(axis=1)[neighbors], axis=1)[:, None]))


def _measure_spacings(values: Floats) -> Floats:
    """Return the distance from each value to the nearest different one, or 0 if all are equal."""
    unique_values, codes = np.unique(values, return_inverse=True)
    spacings = np.pad(np.diff(unique_values), 2, constant_values=np.inf)
    spacings = np.minimum(spacings[1:-1], _MAX_STEP_RATIO * np.minimum(spacings[:-2], spacings[2:]))
    return np.asarray(np.nan_to_num(np.minimum(spacings[:-1], spacings[1:]), posinf=0)[codes])


def _add_noise(space: Space, steps: Floats, rng: np.random.Generator) -> Floats:
    """Return the points with noise that fills the steps between values, standardized as before."""
    noisy = rng.normal(space.points, _RELATIVE_SD * steps)
    if space.flat_variance is None or space.whitened is not None:
        return noisy
    return kernel.normalize_rows(noisy, centre=is_standardized(space.points))

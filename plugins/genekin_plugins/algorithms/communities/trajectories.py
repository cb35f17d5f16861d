"""Joins the groups that are consecutive segments of one trajectory.

The projection of a curve on the line through two centers folds at both ends, which imitates a
valley. The arc length along a polyline that follows the curve does not fold.
"""

import numpy as np

from genekin import kernel
from genekin.plugin import BoolArray, Floats, IntArray, select_evenly_spaced
from genekin_plugins.algorithms.density import measure_valleys

# The minimum curved valley value of each link, and the minimum mean over a trajectory's links.
# Gaussians that are 4 SDs apart give about 0.45. Leiden cuts a trajectory at random minima of its
# density, which give about 0.75.
_MIN_LINK_VALLEY, _MIN_MEAN_VALLEY = 0.4, 0.65
# If all groups form one chain, only the verdict changes, so less evidence suffices.
_MIN_CONTINUUM_VALLEY = 0.6
# A link that exceeds both limits is joined without a chain. Two spherical Gaussians with this
# elongation are 6.6 SDs apart, and have a valley value under 0.1.
_MIN_THIN_LINK_VALLEY, _MIN_ELONGATION = 0.5, 12
# Even the segments of a strongly curved trajectory have a higher valley value on a straight line.
_MAX_SEPARATING_VALLEY = 0.2
# The cap makes the range of the diffusion independent of the groups' sizes.
_MAX_GROUP_ROWS = 500
_NEIGHBOR_COUNT, _ROWS_PER_NEIGHBOR, _DIFFUSION_STEPS = 15, 3, 40
# Rows that receive less of the other group's mass are too far from the boundary to be ordered.
_MIN_DIFFUSED_MASS = 1e-3
_VERTICES_PER_GROUP, _MIN_ROWS_PER_VERTEX = 2, 4


def join_segments(points: Floats, labels: IntArray, valleys: Floats) -> IntArray:
    """Return each group's index after the joins. `valleys` has a value for each pair of groups."""
    curved_valleys, elongations = measurements = np.zeros((2, *valleys.shape))
    for pair in np.argwhere(np.triu(valleys > _MAX_SEPARATING_VALLEY, 1)):
        rows = (select_evenly_spaced(np.flatnonzero(labels == i), _MAX_GROUP_ROWS) for i in pair)
        measurements[:, pair[0], pair[1]] = _measure_link(*(points[group] for group in rows))
    is_thin_link = (curved_valleys >= _MIN_THIN_LINK_VALLEY) & (elongations >= _MIN_ELONGATION)
    higher_valleys = np.maximum(curved_valleys, np.triu(valleys, 1))
    groups = _join_chains(higher_valleys, _MIN_CONTINUUM_VALLEY, is_thin_link)
    return _join_chains(curved_valleys, _MIN_MEAN_VALLEY, is_thin_link) if groups.max() else groups


def _join_chains(valleys: Floats, min_mean_valley: float, is_thin_link: BoolArray) -> IntArray:
    from scipy.sparse.csgraph import connected_components

    is_link, is_joined = valleys >= _MIN_LINK_VALLEY, is_thin_link.copy()
    component_count, components = connected_components(is_link, directed=False)
    for component in range(component_count):
        is_member = components == component
        links = is_link & is_member
        # Two adjacent types beside others are more often subtypes than a trajectory.
        is_chain = is_member.sum() >= min(3, len(valleys)) > 1
        if is_chain and valleys[links].mean() >= min_mean_valley:
            is_joined |= links
    return np.asarray(connected_components(is_joined, directed=False)[1])


def _measure_link(first: Floats, second: Floats) -> tuple[float, float]:
    """Return the valley value and the elongation of two groups, along a polyline through both.

    Diffusion on the neighbor graph orders the rows. The vertices are the centers of the nearer
    and the farther half of each group. The elongation is the variance along the polyline, over the
    highest variance across it. Both results are 0 if the groups barely touch.
    """
    points, sides = np.vstack([first, second]), np.repeat([0, 1], [len(first), len(second)])
    min_row_count = _VERTICES_PER_GROUP * _MIN_ROWS_PER_VERTEX
    if min(len(first), len(second)) < min_row_count:
        return 0.0, 0.0
    neighbor_count = min(_NEIGHBOR_COUNT, len(points) // _ROWS_PER_NEIGHBOR)
    graph = kernel.build_neighbor_graph(kernel.find_neighbors(points, neighbor_count).indices)
    degrees, masses = graph.sum(axis=1).clip(1e-30), sides.astype(graph.dtype)
    for _ in range(_DIFFUSION_STEPS):
        masses = graph @ masses / degrees
    rows = np.lexsort((masses, sides))
    rows = rows[np.minimum(masses, 1 - masses)[rows] > _MIN_DIFFUSED_MASS]
    groups = [rows[sides[rows] == side] for side in (0, 1)]
    if min(map(len, groups)) < min_row_count:
        return 0.0, 0.0
    parts = [part for group in groups for part in np.array_split(group, _VERTICES_PER_GROUP)]
    vertices = np.array([points[part].mean(axis=0) for part in parts])
    arc_lengths, residuals = _project_on_polyline(points[rows], vertices)
    eigenvalues = kernel.gram_eigendecomposition(residuals, of_rows=len(rows) < points.shape[1])[0]
    valley = measure_valleys(arc_lengths[:, None], sides[rows])[0, 1]
    return float(valley), float(arc_lengths.var() / max(eigenvalues[-1] / len(rows), 1e-150))


def _project_on_polyline(points: Floats, vertices: Floats) -> tuple[Floats, Floats]:
    """Return each row's arc length and residual. The first and last edges are unbounded."""
    edges = np.diff(vertices, axis=0)
    lengths = np.linalg.norm(edges, axis=1).clip(1e-150)
    directions, offsets = edges / lengths[:, None], points[:, None] - vertices[:-1]
    positions = np.einsum("ijk,jk->ij", offsets, directions).clip(
        np.r_[-np.inf, np.zeros(len(edges) - 1)], np.r_[lengths[:-1], np.inf]
    )
    residuals = offsets - positions[:, :, None] * directions
    nearest = np.arange(len(points)), (residuals**2).sum(axis=2).argmin(axis=1)
    return (positions + lengths.cumsum() - lengths)[nearest], residuals[nearest]

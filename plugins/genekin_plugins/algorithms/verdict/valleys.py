"""Joins the clusters that no valley in the density separates."""

import numpy as np

from genekin import kernel
from genekin.plugin import BoolArray, Floats, IntArray
from genekin_plugins.algorithms.density import compute_squared_distances, measure_valleys
from genekin_plugins.algorithms.verdict.elongation import Shapes
from genekin_plugins.algorithms.verdict.mixture import MIN_PRICED_ROWS, merge_best_pairs
from genekin_plugins.algorithms.verdict.space import compute_principal_axes

# Round components have a typical valley under the first. Then they are joined above the second, and
# otherwise above the third.
_MAX_ROUND_VALLEY, _MIN_FILLED_VALLEY, MIN_SHALLOW_VALLEY = 0.75, 1.2, 0.7
MAX_DEEP_VALLEY, MAX_DISTINCT_VALLEY = 0.3, 0.6
# A spurious cluster has under this fraction of the rows of the cluster in whose tail it lies.
_MAX_TAIL_FRACTION = 0.1
MAX_STRETCH, _MAX_TRANSVERSE_STRETCH = 1.1, 1.25
VALLEY_MEANING = "The density between clusters, relative to that at their centers"


def measure_elongated_valleys(points: Floats, labels: IntArray, shapes: Shapes) -> Floats:
    """Return `measure_valleys`, with each shallow one measured along Fisher's discriminant.

    On the line through their centers, elongated clusters can overlap although they do not touch.
    """
    valleys = measure_valleys(points, labels)
    for first, second in np.argwhere(np.triu(valleys > MAX_DEEP_VALLEY)):
        covariance = shapes.compute_covariance(first) + shapes.compute_covariance(second)
        rows = np.flatnonzero((labels == first) | (labels == second))
        whitened = points[rows] @ np.linalg.inv(np.linalg.cholesky(covariance)).T
        valley = measure_valleys(whitened, (labels[rows] == second).astype(int))[0, 1]
        valleys[first, second] = valleys[second, first] = valley
    return valleys


def is_round_across_axes(points: Floats, labels: IntArray, shapes: Shapes, dimension: int) -> bool:
    """Return whether the residuals are spherical once each component's axis is scaled down."""
    residuals, axes = (
        points - kernel.compute_cluster_means(points, labels)[labels],
        shapes.axes[labels],
    )
    offsets = np.einsum("ij,ij->i", residuals, axes) * (1 - shapes.ratios[labels] ** -0.5)
    stretch = measure_stretch(residuals - offsets[:, None] * axes, dimension, len(shapes.axes))
    return stretch <= _MAX_TRANSVERSE_STRETCH


def join_filled_valleys(valleys: Floats) -> IntArray:
    """Return each component's group, after joining the pairs with no dip in the density."""
    groups = np.arange(len(valleys))
    for first, second in np.argwhere(np.triu(valleys > _MIN_FILLED_VALLEY)):
        groups[groups == groups[second]] = groups[first]
    return np.unique(groups, return_inverse=True)[1]


def compute_group_valleys(valleys: Floats, groups: IntArray) -> Floats:
    """Return, for each pair of groups, the shallowest valley between their components."""
    group_valleys = np.zeros((groups.max() + 1,) * 2)
    np.maximum.at(group_valleys, (groups[:, None], groups), valleys)
    np.fill_diagonal(group_valleys, 0)
    return group_valleys


def find_bottleneck(valleys: Floats) -> float:
    """Return the deepest valley on the maximum spanning tree of the clusters.

    It is shallow if dense paths connect all clusters, however these paths bend.
    """
    is_reached, links, bottleneck = np.arange(len(valleys)) == 0, valleys[0], valleys.max()
    while not is_reached.all():
        index = np.where(is_reached, -1, links).argmax()
        is_reached[index], bottleneck = True, min(bottleneck, links[index])
        links = np.maximum(links, valleys[index])
    return float(bottleneck)


def bound_valleys(valleys: Floats, labels: IntArray) -> Floats:
    """Return an upper bound on each valley, since a few rows leave one by chance."""
    sizes = np.bincount(labels)
    bounds: Floats = valleys * (1 + 2 / np.sqrt(np.minimum.outer(sizes, sizes)))
    return bounds


def compute_typical_valley(valleys: Floats, labels: IntArray) -> float:
    """Return the median over clusters of their shallowest valley, weighted by sqrt(size).

    Weights equal to the sizes would let one neighbor of a large cluster decide, and equal weights
    would let a few groups of outliers decide.
    """
    weights = np.ceil(np.sqrt(np.bincount(labels))).astype(int)
    return float(np.median(valleys.max(axis=1).repeat(weights)))


def measure_stretch(residuals: Floats, dimension: int, centre_count: int) -> float:
    """Return the leading variance of the residuals' directions, over the most that noise gives."""
    unit = np.nan_to_num(kernel.normalize_rows(residuals, centre=False))
    squares = compute_principal_axes(unit)[0]
    shape = dimension, max(len(unit) - centre_count, 1)
    edge = kernel.compute_noise_edge(shape) / min(shape)
    return float(squares[0] / squares.sum() / edge) if len(squares) else 0.0


def join_components(
    points: Floats,
    labels: IntArray,
    dimension: int,
    valleys: Floats | None = None,
    *,
    may_be_round: bool = True,
) -> tuple[IntArray, bool]:
    """Return the group of each component, and whether the clusters are round.

    Components with no dip between them are always joined, such as a core and its fringe. If the
    clusters are not round, components are mere pieces, and only a deep valley keeps them apart.
    `valleys` is the components' `measure_valleys`, if the caller has computed it.
    """
    residuals = points - kernel.compute_cluster_means(points, labels)[labels]
    is_round = (
        may_be_round and measure_stretch(residuals, dimension, labels.max() + 1) <= MAX_STRETCH
    )
    valleys = measure_valleys(points, labels) if valleys is None else valleys
    if is_round and np.median(valleys.max(axis=1)[labels]) <= _MAX_ROUND_VALLEY:
        return join_clusters(points, labels, valleys, _MIN_FILLED_VALLEY, bounded=False), True
    return join_clusters(points, labels, valleys, MIN_SHALLOW_VALLEY, bounded=True), False


def join_clusters(
    points: Floats, labels: IntArray, valleys: Floats, max_valley: float, *, bounded: bool
) -> IntArray:
    """Return each cluster's group, after joining pairs until no valley exceeds `max_valley`.

    `valleys` is the clusters' `measure_valleys`. With `bounded`, their upper bounds count.
    """
    groups: IntArray = np.arange(len(valleys))
    while True:
        valleys = bound_valleys(valleys, groups[labels]) if bounded else valleys
        merged = merge_best_pairs(valleys - max_valley, mutual=True)
        if merged is None:
            return groups
        groups = merged[groups]
        valleys = measure_valleys(points, groups[labels])


def merge_tail_clusters(points: Floats, labels: IntArray) -> IntArray:
    """Return each cluster's index after merging spurious clusters in the tails of large clusters.

    Such a cluster is tiny, and most of its rows are no farther from the nearest cluster's center
    than that cluster's outermost row.
    """
    sizes, centres = np.bincount(labels), kernel.compute_cluster_means(points, labels)
    targets, centre_distances = np.arange(len(sizes)), compute_squared_distances(centres)
    np.fill_diagonal(centre_distances, np.inf)
    for index in np.flatnonzero(sizes < _MAX_TAIL_FRACTION * sizes.max()):
        nearest = centre_distances[index].argmin()
        if sizes[index] >= min(MIN_PRICED_ROWS, _MAX_TAIL_FRACTION * sizes[nearest]):
            continue
        tail_distances, member_distances = (
            ((points[labels == label] - centres[nearest]) ** 2).sum(axis=1)
            for label in (index, nearest)
        )
        if np.median(tail_distances) <= member_distances.max():
            targets[targets == targets[index]] = targets[nearest]
    return np.unique(targets, return_inverse=True)[1]


def find_intermediate_rows(points: Floats, labels: IntArray) -> BoolArray:
    """Return which rows lie over a third of the way from their center to another."""
    centres = kernel.compute_cluster_means(points, labels)
    products = (points - centres[labels]) @ centres.T
    products -= np.take_along_axis(products, labels[:, None], axis=1)
    return np.asarray((3 * products > compute_squared_distances(centres)[labels]).any(axis=1))


def summarize_valleys(points: Floats, labels: IntArray, *, bounded: bool = False) -> float:
    """Return the median over rows of the shallowest valley around the row's cluster."""
    valleys = measure_valleys(points, labels)
    valleys = bound_valleys(valleys, labels) if bounded else valleys
    return float(np.median(valleys.max(axis=1)[labels]))

"""Implements Chinese restaurant clustering in numba, with cached predictive densities.

Each density costs one logarithm per cluster.
"""

import math

import numba
import numpy as np

SHRINKAGE, SHAPE, MAX_CLUSTERS = 1.0, 0.5, 512


@numba.njit(fastmath=True)
def update_predictive(cluster, sizes, sums, squares, means, weights, constants, gammas):
    """Recompute the cached predictive parameters of `cluster`."""
    posterior_shrinkage, product = SHRINKAGE + sizes[cluster], 1.0
    for j in range(sums.shape[1]):
        means[cluster, j] = sums[cluster, j] / posterior_shrinkage
        weights[cluster, j] = posterior_shrinkage / (
            (posterior_shrinkage + 1)
            * (2 + squares[cluster, j] - sums[cluster, j] * means[cluster, j])
        )
        product *= weights[cluster, j]
    constants[cluster] = sums.shape[1] * gammas[sizes[cluster]] + 0.5 * math.log(product)


@numba.njit(fastmath=True)
def run_sweeps(x, sweep_count, seed):
    """Return the labels after `sweep_count` sweeps over standardized `x`, without split-merge."""
    np.random.seed(seed)  # noqa: NPY002 - numba's built-in generator is the fastest
    row_count, column_count = x.shape
    gammas = np.array(
        [
            math.lgamma(SHAPE + n / 2 + 0.5) - math.lgamma(SHAPE + n / 2) - 0.5 * math.log(math.pi)
            for n in range(row_count + 1)
        ]
    )
    k = int(math.sqrt(row_count))
    labels, sizes = np.random.permutation(row_count) % k, np.zeros(MAX_CLUSTERS, np.int64)  # noqa: NPY002
    sums, squares = np.zeros((MAX_CLUSTERS, column_count)), np.zeros((MAX_CLUSTERS, column_count))
    means, weights, constants = np.zeros_like(sums), np.zeros_like(sums), np.zeros(MAX_CLUSTERS)
    for i in range(row_count):
        sizes[labels[i]] += 1
        sums[labels[i]] += x[i]
        squares[labels[i]] += x[i] ** 2
    for cluster in range(MAX_CLUSTERS):
        update_predictive(cluster, sizes, sums, squares, means, weights, constants, gammas)
    scores = np.empty(MAX_CLUSTERS)
    for _ in range(sweep_count):
        for i in range(row_count):
            current = labels[i]
            # Cluster k is empty and represents a new cluster.
            for cluster in range(k + 1):
                product, power = 1.0, SHAPE + sizes[cluster] / 2
                if cluster == current:
                    # The leave-one-out density, from statistics that include row i.
                    posterior_shrinkage = SHRINKAGE + sizes[cluster]
                    ratio = (posterior_shrinkage + 1) / (posterior_shrinkage - 1)
                    for j in range(column_count):
                        product *= (
                            1 - ratio * weights[cluster, j] * (x[i, j] - means[cluster, j]) ** 2
                        )
                    change = gammas[sizes[cluster] - 1] - gammas[sizes[cluster]]
                    change += 0.5 * math.log(
                        (posterior_shrinkage * posterior_shrinkage - 1)
                        / (posterior_shrinkage * posterior_shrinkage)
                    )
                    scores[cluster] = (
                        constants[cluster]
                        + column_count * change
                        + (power - 0.5) * math.log(product)
                    )
                else:
                    for j in range(column_count):
                        product *= 1 + weights[cluster, j] * (x[i, j] - means[cluster, j]) ** 2
                    scores[cluster] = constants[cluster] - (power + 0.5) * math.log(product)
            max_score, total = scores[: k + 1].max(), 0.0
            for cluster in range(k + 1):
                total += (sizes[cluster] - (cluster == current) + (cluster == k)) * math.exp(
                    scores[cluster] - max_score
                )
                scores[cluster] = total
            target, destination = np.random.random() * total, 0  # noqa: NPY002
            while destination < k and scores[destination] <= target:
                destination += 1
            if destination == current:
                continue
            labels[i], k = destination, k + (destination == k)
            for cluster, sign in ((current, -1), (destination, 1)):
                sizes[cluster] += sign
                for j in range(column_count):
                    sums[cluster, j] += sign * x[i, j]
                    squares[cluster, j] += sign * x[i, j] ** 2
                update_predictive(cluster, sizes, sums, squares, means, weights, constants, gammas)
            if sizes[current] == 0:
                k -= 1
                labels[labels == k] = current
                sizes[current], sums[current], squares[current] = sizes[k], sums[k], squares[k]
                sizes[k], sums[k], squares[k] = 0, 0, 0
                update_predictive(current, sizes, sums, squares, means, weights, constants, gammas)
                update_predictive(k, sizes, sums, squares, means, weights, constants, gammas)
    return labels

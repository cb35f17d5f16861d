"""Exact posteriors over all partitions of a few rows, computed without the kernel."""

import itertools
import math
from collections import Counter
from functools import cache

import numpy as np
from scipy import stats
from scipy.special import logsumexp


def enumerate_partitions(row_count):
    """Return every partition once, with clusters numbered in order of first occurrence."""
    prefixes = [()]
    for _ in range(row_count):
        prefixes = [(*p, label) for p in prefixes for label in range(max(p, default=-1) + 2)]
    return prefixes


def canonicalize_labels(labels):
    numbers = {}
    return tuple(numbers.setdefault(label, len(numbers)) for label in labels)


def compute_log_marginal(values, shrinkage=1.0, shape=0.5):
    """Sum the multivariate t log density of the observed values of each column."""
    total = 0.0
    for column in np.atleast_2d(values).T:
        if observed_count := len(observed := column[~np.isnan(column)]):
            scatter = (np.eye(observed_count) + 1 / shrinkage) / shape
            total += stats.multivariate_t(np.zeros(observed_count), scatter, df=2 * shape).logpdf(
                observed
            )
    return total


def build_variant_marginal(x, windows, signs):
    """Return a log marginal function that averages over the window and sign of each row.

    Values outside the window of a row are modeled as independent singletons.
    """

    def compute_outside_log_marginal(row, window):
        return sum(compute_log_marginal(x[row, [c]]) for c in range(x.shape[1]) if c not in window)

    variants = list(itertools.product(windows, signs))
    windowed = np.array([[sign * row[list(window)] for window, sign in variants] for row in x])
    outside_log_marginals = np.array(
        [[compute_outside_log_marginal(i, window) for window, _ in variants] for i in range(len(x))]
    )

    def compute_marginal(rows):
        variant_indices = np.array(list(itertools.product(range(len(variants)), repeat=len(rows))))
        values, row_count = windowed[list(rows), variant_indices], len(rows)
        scatter = 2 * (np.eye(row_count) + 1)
        log_densities = stats.multivariate_t(np.zeros(row_count), scatter, df=1).logpdf(
            values.transpose(0, 2, 1)
        )
        log_densities = np.reshape(log_densities, (len(variant_indices), -1)).sum(
            axis=1
        ) + outside_log_marginals[list(rows), variant_indices].sum(axis=1)
        return logsumexp(log_densities) - math.log(len(variant_indices))

    return compute_marginal


def compute_posterior(row_count, marginal):
    """Return the probability of each partition at concentration 1, and the log normalizer."""
    compute_log_weight = cache(lambda rows: math.lgamma(len(rows)) + marginal(rows))
    log_weights = {
        p: sum(compute_log_weight(tuple(i for i in range(row_count) if p[i] == c)) for c in set(p))
        for p in enumerate_partitions(row_count)
    }
    log_normalizer = logsumexp(list(log_weights.values()))
    return {p: math.exp(value - log_normalizer) for p, value in log_weights.items()}, log_normalizer


def compute_total_variation(draws, exact):
    distinct, counts = np.unique(draws, axis=0, return_counts=True)
    frequencies = Counter()
    for labels, draw_count in zip(distinct.tolist(), counts.tolist(), strict=True):
        frequencies[canonicalize_labels(labels)] += draw_count
    return (
        sum(abs(frequencies[p] / len(draws) - probability) for p, probability in exact.items()) / 2
    )

"""Computes each row's assignment confidence and its nearest other cluster."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from genekin.clustering.canonical_rows import find_canonical_order
from genekin.contract.fit import Fit
from genekin.contract.metrics import distances
from genekin.data.dataset import Matrix
from genekin.runtime.arrays import Floats, IntArray

# Above this many rows, clusters are represented by a sample, so that the cost stays linear.
_MAX_EXACT_ROWS = 5000
# Silhouettes require dense rows, so they are omitted for a larger sparse matrix.
_MAX_DENSIFIED_VALUE_COUNT = 100_000_000
_SAMPLE_SIZE, _MIN_ROWS_PER_CLUSTER = 2000, 20


class AssignmentConfidence(NamedTuple):
    confidence: Floats
    """From 0 to 1; NaN for a row in no cluster."""
    nearest: IntArray
    """The label of the nearest cluster other than the row's own; -1 if there is none."""


def compute_confidence(
    data: Matrix, fits: Mapping[int, Fit], metric: str
) -> dict[int, AssignmentConfidence]:
    """Return the confidence by k: from the fit's memberships if any, or else from silhouettes."""
    by_k = {
        k: _derive_from_memberships(fit.labels, fit.memberships, overlapping=bool(fit.layers))
        for k, fit in fits.items()
        if fit.memberships is not None
    }
    hard_ks = [k for k in fits if k not in by_k]
    if data.sparse is not None and math.prod(data.shape) > _MAX_DENSIFIED_VALUE_COUNT:
        unknown = AssignmentConfidence(np.full(data.shape[0], np.nan), np.full(data.shape[0], -1))
        by_k |= dict.fromkeys(hard_ks, unknown)
    elif hard_ks:
        labellings = np.array([fits[k].labels for k in hard_ks])
        statistics = distances(data, metric).compute_silhouettes(
            labellings, _sample_rows(data, labellings, metric)
        )
        widths = np.where(statistics.neighbour_labels < 0, np.nan, statistics.silhouettes.clip(0))
        by_k |= {
            k: AssignmentConfidence(widths[i], statistics.neighbour_labels[i])
            for i, k in enumerate(hard_ks)
        }
    for k, fit in fits.items():
        confidence = by_k[k].confidence if fit.confidence is None else fit.confidence
        by_k[k] = AssignmentConfidence(
            np.where(fit.labels < 0, np.nan, confidence), by_k[k].nearest
        )
    return by_k


def _derive_from_memberships(
    labels: IntArray, memberships: Floats, *, overlapping: bool
) -> AssignmentConfidence:
    if not memberships.size:
        return AssignmentConfidence(np.full(len(labels), np.nan), labels)
    others = np.where(np.arange(memberships.shape[1]) == labels[:, None], -np.inf, memberships)
    # Layers are not mutually exclusive, so a row may have no nearest other layer.
    nearest = np.where(others.max(axis=1) > (0 if overlapping else -np.inf), others.argmax(1), -1)
    return AssignmentConfidence(memberships[np.arange(len(labels)), labels], nearest)


def _sample_rows(data: Matrix, labellings: IntArray, metric: str) -> list[int] | None:
    """Return rows evenly spaced in the canonical order, and more of any small cluster."""
    row_count = labellings.shape[1]
    if row_count <= _MAX_EXACT_ROWS:
        return None
    canonical_order = find_canonical_order(data, metric)
    is_sampled = np.zeros(row_count, bool)
    is_sampled[np.linspace(0, row_count - 1, _SAMPLE_SIZE).astype(int)] = True
    for labels in labellings[:, canonical_order]:
        sampled_counts = np.bincount(labels[is_sampled] + 1, minlength=labels.max() + 2)[1:]
        order = np.argsort(labels, kind="stable")
        ends = np.searchsorted(labels[order], np.arange(len(sampled_counts) + 1))
        for label in np.flatnonzero(sampled_counts < _MIN_ROWS_PER_CLUSTER):
            members = order[ends[label] : ends[label + 1]]
            is_sampled[members[:: max(1, len(members) // _MIN_ROWS_PER_CLUSTER)]] = True
    sample: list[int] = np.sort(canonical_order[is_sampled]).tolist()
    return sample

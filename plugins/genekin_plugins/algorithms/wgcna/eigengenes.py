"""Compute the eigengenes of successive labelings, and the genes' memberships."""

import numpy as np

from genekin import kernel
from genekin.plugin import Floats, IntArray
from genekin_plugins.algorithms.wgcna.settings import Wgcna

_IMPUTATION_NEIGHBOURS = 10


def list_modules(labels: IntArray) -> list[IntArray]:
    """Return the row indices of each label."""
    return [np.flatnonzero(labels == label) for label in range(labels.max() + 1)]


def compute_z_scores(correlations: Floats, sample_counts: IntArray | int) -> Floats:
    """Return Fisher's z, which is standard normal for unrelated profiles."""
    z_scores: Floats = np.arctanh(correlations.clip(-1 + 1e-15, 1 - 1e-15))
    return z_scores * np.sqrt(np.maximum(sample_counts - 3, 1))


class EigengeneCache:
    """Computes each distinct module's eigengene once, since most steps change few modules."""

    def __init__(self, values: Floats, sample_counts: IntArray, settings: Wgcna) -> None:
        self.values, self.sample_counts, self._settings = values, sample_counts, settings
        self._profile_by_rows: dict[bytes, Floats] = {}

    def compute_profiles(self, labels: IntArray) -> Floats:
        """Return the eigengene of each label, as rows."""
        return np.array([self._compute_profile(rows) for rows in list_modules(labels)])

    def compute_memberships(self, labels: IntArray) -> Floats:
        """Return the genes' correlations with each eigengene: absolute if unsigned, 0 for NaN."""
        profiles, settings = self.compute_profiles(labels), self._settings
        distances = kernel.Distances.between(np.vstack([profiles, self.values]), settings.metric)
        memberships = 1 - distances.compute_rows(range(len(profiles)))[:, len(profiles) :].T
        return np.nan_to_num(np.abs(memberships) if settings.network == "unsigned" else memberships)

    def _compute_profile(self, rows: IntArray) -> Floats:
        """Return one eigengene. As in R, missing values are first imputed within the module."""
        key = rows.tobytes()
        if key not in self._profile_by_rows:
            module = self.values[rows]
            if len(incomplete_rows := np.flatnonzero(np.isnan(module).any(axis=1))):
                neighbour_count = min(_IMPUTATION_NEIGHBOURS, len(rows) - 1)
                module = kernel.impute_knn(module, incomplete_rows, neighbour_count, weighted=False)
            eigengenes = kernel.compute_eigengenes(module, [np.arange(len(rows))])
            self._profile_by_rows[key] = eigengenes.profiles[0]
        return self._profile_by_rows[key]

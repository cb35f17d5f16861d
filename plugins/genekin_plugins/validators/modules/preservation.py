"""Tests whether modules are preserved in a second data set (Langfelder et al. 2011)."""

from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pydantic import Field

from genekin.plugin import (
    Assessment,
    Axis,
    ClusterDescriptions,
    Floats,
    IntArray,
    Matrix,
    Need,
    Scale,
    Settings,
    Study,
    Tables,
    Validator,
    colour,
    get_figure_option,
    run_all,
    select_evenly_spaced,
    stop_if_asked,
)
from genekin_plugins.validators.annotation.loading import require_genes
from genekin_plugins.validators.modules.members import get_selected_rows, list_members
from genekin_plugins.validators.modules.second_dataset import (
    MatchedDataset,
    MatrixSource,
    load_dataset,
    match_genes,
    standardize_profiles,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MIN_GENE_COUNT = 5
_POWER_ITERATIONS = 15
_WEAK_Z, _STRONG_Z = 2, 10
_DENSITY = ["mean_correlation", "mean_adjacency", "explained_variance", "mean_membership"]
_CONNECTIVITY = ["connectivity_correlation", "membership_correlation", "correlation_correlation"]
_COLUMNS = [
    *("k", "cluster", "genes", "shared_genes", "z_summary", "z_density", "z_connectivity"),
    *("evidence", *_DENSITY, *_CONNECTIVITY),
]


class PreservationSettings(Settings):
    data: MatrixSource
    """The second data set: a matrix file or, in Python, a dataset, data frame, array or AnnData."""
    scale: Scale | None = None
    """Its value type. By default it is inferred from the values."""
    permutations: int = Field(100, ge=10, le=100_000)
    """The number of random gene sets that each module is compared with."""
    max_genes: int = Field(500, ge=_MIN_GENE_COUNT, le=10_000)
    """A larger module is represented by this many of its genes."""


class _Network(NamedTuple):
    """The co-expression of a set of genes in one data set."""

    correlations: Floats
    """Between all distinct pairs."""
    connectivities: Floats
    """Each gene's mean adjacency, r^6, with the others."""
    memberships: Floats


def _build_network(profiles: NDArray[Any], pair_indices: IntArray, start: Floats) -> _Network:
    """`pair_indices` are the flat indices of a triangle. `start` approximates the memberships."""
    correlations = profiles @ profiles.T
    vector = start.astype(profiles.dtype)
    for _ in range(_POWER_ITERATIONS):
        vector = correlations @ (vector / (np.linalg.norm(vector) or 1))
    memberships = vector / np.sqrt(np.linalg.norm(vector) or 1)
    np.fill_diagonal(correlations, 0)
    cubes = correlations * correlations * correlations
    connectivities = np.einsum("ij,ij->i", cubes, cubes) / (len(profiles) - 1)
    return _Network(correlations.take(pair_indices), connectivities, memberships)


def _correlate_vectors(first: Floats, second: Floats) -> float:
    first, second = first - first.mean(), second - second.mean()
    return float(first @ second / (np.linalg.norm(first) * np.linalg.norm(second) or np.inf))


def _compute_statistics(reference: _Network, test: _Network) -> list[float]:
    """Return the statistics of `_DENSITY` and `_CONNECTIVITY`."""
    return [
        float(np.sign(reference.correlations) @ test.correlations) / len(test.correlations),
        float(test.connectivities.mean()),
        float(np.mean(test.memberships**2)),
        abs(float(np.mean(np.sign(reference.memberships) * test.memberships))),
        _correlate_vectors(reference.connectivities, test.connectivities),
        abs(_correlate_vectors(reference.memberships, test.memberships)),
        _correlate_vectors(reference.correlations, test.correlations),
    ]


def _score_module(
    study: Study, second: MatchedDataset, settings: PreservationSettings, rows: IntArray
) -> dict[str, object]:
    """Return the observed statistics and their Z scores against random sets of shared genes."""
    shared_rows = rows[second.indices[rows] >= 0]
    # Sorted by id, with one row for each id: repeats would be perfectly correlated.
    shared_rows = shared_rows[np.unique(second.indices[shared_rows], return_index=True)[1]]
    record: dict[str, object] = {"genes": len(rows), "shared_genes": len(shared_rows)}
    if not _MIN_GENE_COUNT <= len(shared_rows) < len(second.profiles):
        return record | {"evidence": "untested"}
    shared_rows = select_evenly_spaced(shared_rows, settings.max_genes)
    size, rng = len(shared_rows), study.rng("preservation")
    pair_indices = np.flatnonzero(np.tri(size, k=-1, dtype=bool))
    profiles = standardize_profiles(study.data.values[shared_rows]).astype(np.float32)
    start = profiles @ np.linalg.svd(profiles, full_matrices=False)[2][0]
    reference = _build_network(profiles, pair_indices, start)

    def compute_statistics(indices: IntArray) -> list[float]:
        stop_if_asked()
        test_profiles = second.profiles[indices].astype(np.float32)
        return _compute_statistics(reference, _build_network(test_profiles, pair_indices, start))

    observed = np.array(compute_statistics(second.indices[shared_rows]))
    null = np.array(
        [
            compute_statistics(rng.choice(len(second.profiles), size, replace=False))
            for _ in range(settings.permutations)
        ]
    )
    z = (observed - null.mean(axis=0)) / np.maximum(null.std(axis=0, ddof=1), 1e-6)
    z_density, z_connectivity = np.median(z[: len(_DENSITY)]), np.median(z[len(_DENSITY) :])
    z_summary = (z_density + z_connectivity) / 2
    evidence = "strong" if z_summary > _STRONG_Z else "moderate" if z_summary >= _WEAK_Z else "none"
    return {
        **record,
        **dict(zip(_DENSITY + _CONNECTIVITY, observed, strict=True)),
        "z_summary": z_summary,
        "z_density": z_density,
        "z_connectivity": z_connectivity,
        "evidence": evidence,
    }


def assess_preservation(study: Study, settings: PreservationSettings) -> Assessment:
    genes = study.data.rows
    second = match_genes(load_dataset(settings.data, genes), genes, settings.scale)
    score_module = partial(_score_module, study, second, settings)
    records, scores = [], {}
    for k, fit in study.fits.items():
        results = run_all(score_module, list_members(fit), "preservation")
        records += [{"k": k, "cluster": n, **result} for n, result in enumerate(results, 1)]
        scores[k] = {"preserved_modules": sum(r["evidence"] == "strong" for r in results)}
    notes = list(second.notes)
    if any(record["evidence"] == "untested" for record in records):
        notes.append(
            f"did not test the modules that have fewer than {_MIN_GENE_COUNT} of the shared genes, "
            "or all of them"
        )
    return Assessment(scores, {"preservation": pd.DataFrame(records, columns=_COLUMNS)}, notes)


def check_second_dataset(data: Matrix, settings: PreservationSettings, axis: Axis) -> None:
    require_genes(axis, "preservation")
    load_dataset(settings.data, data.rows)


def describe_preservation(tables: Tables) -> ClusterDescriptions:
    table = get_selected_rows(tables, "preservation").dropna(subset="z_summary")
    return {
        "Preservation": {
            row["cluster"]: f"{row['evidence']} (Z = {row['z_summary']:.1f})"
            for row in table.to_dict("records")
        }
    }


def draw_z_scores(tables: Tables, figure: "Figure") -> None:
    """Each module's preservation in the second data set. A Z above 10 is strong evidence, and one
    below 2 is none. Z grows with the size of a module, so compare modules of similar size."""
    table = get_selected_rows(tables, "preservation").dropna(subset="z_summary")
    table = table[table["cluster"].isin(get_figure_option("clusters", table["cluster"]))]
    if table.empty:
        return
    axes = figure.add_subplot(xlabel="Genes in both data sets", ylabel="Z summary")
    for threshold in _WEAK_Z, _STRONG_Z:
        axes.axhline(threshold, color="#888888", linestyle="--", linewidth=0.8)
    sizes, z_scores = table["shared_genes"], table["z_summary"]
    axes.scatter(sizes, z_scores, c=[colour(cluster) for cluster in table["cluster"]], zorder=2)
    for cluster, size, z in zip(table["cluster"], sizes, z_scores, strict=True):
        name = get_figure_option("cluster_names", {}).get(cluster, str(cluster))
        axes.annotate(name, (size, z), (4, 3), textcoords="offset points", fontsize=7)
    axes.set_xlim(left=0, right=1.08 * sizes.max())


PLUGIN = Validator(
    "preservation",
    assess_preservation,
    PreservationSettings,
    overlapping=True,
    profiles=True,
    check=check_second_dataset,
    memory=lambda data, settings, _: Need(
        4 * data.values.nbytes + 64 * min(settings.max_genes, data.shape[0]) ** 2
    ),
    describe=describe_preservation,
    figures={"z": draw_z_scores},
    title="permutation Z scores of module preservation",
    summary="Whether each module's density and connectivity recur in a second data set.",
    cite=["Langfelder et al. 2011, PLoS Computational Biology 7:e1001057"],
)

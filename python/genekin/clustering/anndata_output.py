"""Writes a result to an AnnData in scanpy's layout, without importing either package."""

import json
import zlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from genekin import kernel
from genekin.clustering.fitted_analysis import AssessmentCache, FittedAnalysis
from genekin.clustering.validation import Validation
from genekin.contract.palette import colour
from genekin.data.axis_metadata import AxisMetadata
from genekin.data.components import PrincipalComponents
from genekin.data.raw_table import make_names_unique
from genekin.errors import InputError, emit_warnings, format_list
from genekin.inputs.anndata_io import AnnDataPart, from_anndata, is_anndata
from genekin.inputs.preprocessing import Preprocessing
from genekin.inputs.scale_inference import infer_scale
from genekin.runtime import parallel
from genekin.runtime.arrays import Floats, IntArray

# The validator, and its table.
_MARKERS = "markers"
_COUNTS_STEP = "counts"
# The key in `uns[key]` of the checksums that identify the entries which this module wrote.
_CHECKSUMS = "genekin_checksums"
_NEIGHBOR_COUNT, _MAX_GRAPH_ROWS = 15, 200_000
# scanpy adds this to both means of a fold change.
_SCANPY_PSEUDOCOUNT = 1e-9

Entries = dict[tuple[str, str], Any]
"""Values by the AnnData's attribute, such as `obsm`, and their name in it."""


def write_clustering(target: Any, key: str, fitted: FittedAnalysis, k: int) -> None:
    """Store the fit at `k` in the AnnData `target`. An error leaves `target` unchanged."""
    if not is_anndata(target):
        raise InputError(f"expected an AnnData to write to, not a {type(target).__name__}")
    if not isinstance(key, str) or not key or "/" in key:
        raise InputError(f"key must be a non-empty string without a slash, got {key!r}")
    attribute = "obs" if fitted.axis == "samples" else "var"
    indices = _find_target_indices(target, attribute, fitted)
    entries = _build_cluster_entries(target, key, attribute, indices, fitted, k)
    entries["uns", key] = {"params": _serialize_settings(fitted, k)}
    messages = []
    if overwritten_keys := _list_foreign_keys(target, entries):
        messages.append(f"write_to replaced {format_list(overwritten_keys)}, as key is {key!r}")
    if attribute == "obs":
        with parallel.configure_execution(fitted.threads):
            groups = _build_shared_groups(target, key, indices, fitted, k)
        for standard_entries, prefixed_entries in groups:
            if foreign_keys := _list_foreign_keys(target, standard_entries):
                if _list_foreign_keys(target, prefixed_entries):
                    outcome = "wrote nothing in its place"
                else:
                    entries |= prefixed_entries
                    outcome = f"wrote {format_list(map(_format_key, prefixed_entries))} instead"
                messages.append(f"write_to kept the existing {foreign_keys[0]}, and {outcome}")
            else:
                entries |= standard_entries
    _store_entries(target, key, entries)
    emit_warnings(messages)


def _find_target_indices(target: Any, attribute: str, fitted: FittedAnalysis) -> IntArray:
    """Return the index in `target.obs`, or `target.var`, of each input row of `fitted`."""
    original_names, ids = getattr(target, attribute).index, pd.Index(fitted.matrix.rows.input_ids)
    names = original_names.astype(str)
    if attribute == "obs" and not names.is_unique:
        names = pd.Index(make_names_unique(names.tolist()))
    if names.equals(ids):
        return np.arange(len(ids))
    if absent_ids := list(ids.difference(names, sort=False)):
        raise InputError(
            f"this result is of {fitted.axis}, and the AnnData's {attribute}_names lack "
            f"{format_list(absent_ids)}. To cluster its cells, pass the AnnData itself to "
            "gk.cluster with axis='samples', and name an embedding in `obsm`."
        )
    if not (ids.is_unique and original_names.is_unique):
        raise InputError(f"{attribute}_names has duplicates, so it must be in the clustered order")
    return np.asarray(names.get_indexer(ids))


def _expand_rows(values: NDArray[Any], indices: IntArray, row_count: int, fill_value: Any) -> Any:
    expanded = np.full((row_count, *values.shape[1:]), fill_value, values.dtype)
    expanded[indices] = values
    return expanded


def _build_cluster_entries(
    target: Any, key: str, attribute: str, indices: IntArray, fitted: FittedAnalysis, k: int
) -> Entries:
    """Return the labels of each level, their colors, and the rows' confidence and notes."""
    rows, row_count, fit = fitted.matrix.rows, len(getattr(target, attribute)), fitted.fits[k]

    def expand_to_target(values: NDArray[Any], fill_value: float) -> Any:
        return _expand_rows(
            rows.expand_to_input(values, fill_value), indices, row_count, fill_value
        )

    levels = next((fit.verdict.levels for fit in fitted.fits.values() if fit.verdict), ())
    level_by_name = {key: k} | {f"{key}_k{n}": n for n in levels if n != k and n in fitted.fits}
    entries: Entries = {}
    for name, level in level_by_name.items():
        labels = expand_to_target(fitted.fits[level].labels + 1, 0)
        clusters, codes = np.unique(labels, return_inverse=True)
        # Categorical strings, like scanpy's clusterings, so that its plots treat them as groups.
        categories = pd.Index(list(map(str, clusters)), dtype=object)
        entries[attribute, name] = pd.Categorical.from_codes(codes, categories)
        if attribute == "obs":
            entries["uns", f"{name}_colors"] = list(map(colour, clusters.tolist()))
    confidence = fitted.confidence_by_k[k].confidence
    entries[attribute, f"{key}_confidence"] = expand_to_target(confidence, np.nan)
    notes = _expand_rows(rows.reasons, indices, row_count, "not in the clustered data")
    if (notes != "").any():
        entries[attribute, f"{key}_note"] = pd.Categorical(notes).remove_categories(
            [""] if "" in notes else []
        )
    if fit.memberships is not None:
        entries[f"{attribute}m", f"{key}_memberships"] = expand_to_target(fit.memberships, 0)
    return entries


def _serialize_settings(fitted: FittedAnalysis, k: int) -> dict[str, Any]:
    """Return the parameters as scalars and JSON text, which an h5ad file can store."""
    steps = [{step.name: dict(step.settings)} for step in fitted.dataset.steps]
    settings = {**fitted.settings, "k": k, "seed": fitted.seed, "preprocess": steps}
    if verdict := fitted.fits[k].verdict:
        settings["verdict"] = verdict.summary
    return {
        name: value if isinstance(value, str | int | float) else json.dumps(value, default=str)
        for name, value in settings.items()
        if value is not None
    }


def _build_shared_groups(
    target: Any, key: str, indices: IntArray, fitted: FittedAnalysis, k: int
) -> list[tuple[Entries, Entries]]:
    """Return each group of related entries, under scanpy's names and under names with `key`."""
    groups = []
    if (components := fitted.dataset.components) and components.reduced_axis == "genes":
        groups += _build_component_groups(target, key, indices, fitted, components)
        if _NEIGHBOR_COUNT < fitted.matrix.shape[0] <= _MAX_GRAPH_ROWS:
            groups.append(_build_neighbor_group(target, key, indices, fitted))
    if markers := _build_marker_entry(target, key, _attach_genes(target, indices, fitted), k):
        groups.append(
            ({("uns", "rank_genes_groups"): markers}, {("uns", f"{key}_markers"): markers})
        )
    return groups


def _match_genes(target: Any, genes: AxisMetadata) -> IntArray | None:
    """Return the index in `target.var` of each retained gene; None if one has no unique match."""
    names = target.var_names.astype(str)
    if names.equals(pd.Index(genes.input_ids)):
        return genes.retained_indices
    if not names.is_unique or (indices := names.get_indexer(genes.ids)).min() < 0:
        return None
    return np.asarray(indices)


def _build_component_groups(
    target: Any, key: str, indices: IntArray, fitted: FittedAnalysis, model: PrincipalComponents
) -> list[tuple[Entries, Entries]]:
    data, name = fitted.dataset, f"{key}_pca"
    selected = data.rows.retained_indices
    loadings, variances = model.loadings[:, selected], model.variances[selected]
    # scanpy rejects NaN here, so an excluded cell has the scores of a cell without counts.
    empty_cell_scores = -(model.means / model.scales) @ loadings
    scores = np.tile(empty_cell_scores.astype(np.float32), (target.n_obs, 1))
    scores[indices[data.columns.retained_indices]] = data.values.T
    summary = {
        "params": {"zero_center": True},
        "variance": variances,
        "variance_ratio": variances / model.total_variance,
    }
    standard: Entries = {("obsm", "X_pca"): scores, ("uns", "pca"): summary}
    prefixed: Entries = {("obsm", name): scores, ("uns", name): summary}
    groups = [(standard, prefixed)]
    if (gene_indices := _match_genes(target, model.features)) is not None:
        all_loadings = _expand_rows(loadings, gene_indices, target.n_vars, 0)
        standard["varm", "PCs"] = prefixed["varm", name] = all_loadings
        mask = np.isin(np.arange(target.n_vars), gene_indices)
        groups.append(
            ({("var", "highly_variable"): mask}, {("var", f"{key}_highly_variable"): mask})
        )
    return groups


def _build_neighbor_group(
    target: Any, key: str, indices: IntArray, fitted: FittedAnalysis
) -> tuple[Entries, Entries]:
    from scipy.sparse import csr_matrix

    matrix, shape = fitted.matrix, (target.n_obs, target.n_obs)
    cells = indices[matrix.rows.retained_indices]
    neighbors = kernel.find_neighbors(matrix.values, _NEIGHBOR_COUNT, seed=fitted.seed)
    graph = kernel.build_neighbor_graph(neighbors.indices).tocoo()
    connectivities = csr_matrix((graph.data, (cells[graph.row], cells[graph.col])), shape)
    pairs = cells.repeat(_NEIGHBOR_COUNT), cells[neighbors.indices.ravel()]
    distances = csr_matrix((neighbors.distances.ravel().astype(np.float32), pairs), shape)

    def build_entries(name: str, prefix: str) -> Entries:
        summary = {
            "connectivities_key": f"{prefix}connectivities",
            "distances_key": f"{prefix}distances",
            # scanpy counts a cell among its own neighbors.
            "params": {
                "n_neighbors": _NEIGHBOR_COUNT + 1,
                "method": "jaccard",
                "metric": "euclidean",
            },
        }
        return {
            ("obsp", f"{prefix}connectivities"): connectivities,
            ("obsp", f"{prefix}distances"): distances,
            ("uns", name): summary,
        }

    return build_entries("neighbors", ""), build_entries(f"{key}_neighbors", f"{key}_neighbors_")


def _attach_genes(target: Any, indices: IntArray, fitted: FittedAnalysis) -> FittedAnalysis:
    """If an `obsm` was clustered, return `fitted` with the genes of `target.X`, for its markers."""
    data = fitted.dataset
    if data.expression.scale != "embedding" or target.isbacked or target.X is None:
        return fitted
    try:
        genes = from_anndata(target, AnnDataPart())
        genes = genes.take(columns=indices[data.columns.retained_indices])
        if infer_scale(genes) == "counts":
            genes = Preprocessing.parse(_COUNTS_STEP).apply(genes)
    except InputError as error:
        emit_warnings([f"write_to wrote no markers, since X is unusable: {error}"])
        return fitted
    if genes.shape[1] < data.shape[1]:
        return fitted
    dataset = replace(data, unreduced=replace(genes, columns=data.columns))
    derived = {name: fitted.derived[name] for name in fitted.derived.keys() & {"analysis"}}
    return replace(fitted, dataset=dataset, derived=derived, cache=AssessmentCache())


def _build_marker_entry(
    target: Any, key: str, fitted: FittedAnalysis, k: int
) -> dict[str, Any] | None:
    """Return the markers in the layout of `sc.tl.rank_genes_groups`, computing them if needed."""
    table = {**fitted.tables, **fitted.cache.tables}.get(_MARKERS)
    if table is None and not (fitted.is_precomputed or fitted.fits[k].layers):
        table = fitted.assess(Validation.parse(_MARKERS)).tables.get(_MARKERS)
    if table is None or (table := table[table["k"] == k]).empty:
        return None
    is_in_var = table["id"].isin(target.var_names)
    use_raw = not is_in_var.all() and target.raw is not None
    table = table[table["id"].isin(target.raw.var_names) if use_raw else is_in_var]
    if table.empty:
        return None
    table = table.assign(cluster=table["cluster"].astype(str), p_value=np.nan)
    table["log_fold_change"] = _convert_fold_changes(table, target, fitted)
    groups = table.groupby("cluster", sort=False)
    gene_count = groups.size().min()

    def build_records(column: str, dtype: type) -> Any:
        arrays = [group[column].to_numpy(dtype)[:gene_count] for _, group in groups]
        return np.rec.fromarrays(arrays, dtype=[(str(name), dtype) for name, _ in groups])

    entry = {
        "params": {"groupby": key, "reference": "rest", "method": "auc", "use_raw": use_raw},
        "names": build_records("id", object),
        "scores": build_records("auc", np.float32),
        "logfoldchanges": build_records("log_fold_change", np.float32),
        "pvals": build_records("p_value", np.float64),
        "pvals_adj": build_records("p_value", np.float64),
    }
    if "detected" in table:
        distinct = table.drop_duplicates(["id", "cluster"])
        for name, column in ("pts", "detected"), ("pts_rest", "detected_rest"):
            rates = distinct.pivot(index="id", columns="cluster", values=column)
            entry[name] = rates[table["cluster"].unique()].rename_axis(index=None, columns=None)
    return entry


def _convert_fold_changes(table: pd.DataFrame, target: Any, fitted: FittedAnalysis) -> Floats:
    """Return scanpy's fold changes if the values are log(1 + x); otherwise those of `table`."""
    expression = fitted.dataset.expression
    if expression.sparse is not None and expression.sparse.is_logged:
        base = 2.0
    elif "log1p" in target.uns and "detected" in table and table["mean"].max() < np.log(1e12):
        has_log_step = any(step.effect == "log2" for step in expression.steps)
        base = 2.0 if has_log_step else target.uns["log1p"].get("base") or np.e
    else:
        return table["log_fold_change"].to_numpy(float)
    means = np.expm1(np.log(base) * table[["mean", "mean_rest"]].to_numpy(float).clip(0))
    changes: Floats = np.log2(
        (means[:, 0] + _SCANPY_PSEUDOCOUNT) / (means[:, 1] + _SCANPY_PSEUDOCOUNT)
    )
    return changes


def _format_key(entry_key: tuple[str, str]) -> str:
    return "{}[{!r}]".format(*entry_key)


def _compute_checksum(value: Any) -> int:
    """Return a checksum of an entry's content, which writing and reading an h5ad preserves."""
    if isinstance(value, Mapping):
        names = sorted(name for name in value if name != _CHECKSUMS)
        parts = [(name, _compute_checksum(value[name])) for name in names]
        return zlib.crc32(repr(parts).encode())
    array = np.asarray(value.data if hasattr(value, "tocsr") else value)
    if array.dtype.names:
        return _compute_checksum({name: array[name] for name in array.dtype.names})
    if array.dtype.kind in "OUS":
        return zlib.crc32("\0".join(map(str, array.ravel().tolist())).encode(errors="replace"))
    return zlib.crc32(np.ascontiguousarray(array).tobytes())


def _get_checksums(record: object) -> Mapping[str, int]:
    return record.get(_CHECKSUMS, {}) if isinstance(record, Mapping) else {}


def _is_unchanged(target: Any, entry_key: tuple[str, str], records: list[object]) -> bool:
    """Return whether one of `records` lists the existing entry with its present content."""
    attribute, name = entry_key
    checksums = {_get_checksums(record).get(f"{attribute}.{name}") for record in records} - {None}
    return bool(checksums) and _compute_checksum(getattr(target, attribute)[name]) in checksums


def _list_foreign_keys(target: Any, entries: Entries) -> list[str]:
    """Return the keys of `entries` that hold something else than the output of a `write_to`."""
    records = list(target.uns.values())
    return [
        _format_key((attribute, name))
        for attribute, name in entries
        if name in getattr(target, attribute)
        and not _is_unchanged(target, (attribute, name), records)
    ]


def _store_entries(target: Any, key: str, entries: Entries) -> None:
    """Store `entries`, and remove those that an earlier call with `key` wrote for its clusters."""
    record = target.uns.get(key)
    checksums = dict(_get_checksums(record))
    stale_keys = [("obsm", f"{key}_memberships"), ("varm", f"{key}_memberships")]
    stale_keys = [k for k in stale_keys if (k[0][:-1], key) in entries]
    for attribute, _, name in (text.partition(".") for text in checksums):
        # The components and the graph under scanpy's names stay valid for other clusterings.
        is_specific = name.startswith(f"{key}_") or name == "rank_genes_groups"
        if is_specific and name in getattr(target, attribute):
            stale_keys += [(attribute, name)] * _is_unchanged(target, (attribute, name), [record])
    # scanpy caches a dendrogram of each column's groups.
    stale_keys += [
        ("uns", f"dendrogram_{name}") for attribute, name in entries if attribute == "obs"
    ]
    for attribute, name in stale_keys:
        checksums.pop(f"{attribute}.{name}", None)
        if name in getattr(target, attribute):
            del getattr(target, attribute)[name]
    checksums |= {".".join(entry_key): _compute_checksum(v) for entry_key, v in entries.items()}
    entries["uns", key][_CHECKSUMS] = checksums
    for (attribute, name), value in entries.items():
        getattr(target, attribute)[name] = value

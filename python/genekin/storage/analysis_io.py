"""Stores a fitted analysis. The chosen k's files are in its directory, the others in `k<N>/`."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from genekin.clustering.confidence import AssignmentConfidence
from genekin.clustering.fitted_analysis import FittedAnalysis
from genekin.clustering.result import Result
from genekin.clustering.validation import Choice
from genekin.contract.fit import Check, Fit, Layer, Verdict
from genekin.contract.metrics import exclude_unusable_rows
from genekin.data.dataset import Dataset
from genekin.data.symbol_column import SYMBOL_COLUMN, add_symbol_column
from genekin.runtime.arrays import Floats, freeze_array
from genekin.storage import tsv
from genekin.storage.format_1 import complete_analysis
from genekin.storage.json_io import FIRST_ESCAPED_FORMAT, FileLocator, read_json, write_json

_TREE_COLUMNS = {"left": int, "right": int, "height": float, "size": int}
_MAX_PAIRWISE_ROWS = 1000

TableEntry = dict[str, Any]
"""A table's path within the analysis's directory, and its columns' dtypes."""


def write_analysis(fitted: FittedAnalysis, directory: Path) -> None:
    written: dict[int, TableEntry] = {}

    def store_table(
        name: str, build_table: Callable[[], pd.DataFrame], shared: object = None
    ) -> TableEntry:
        """Write a table. One that several k share, such as a tree, is written once."""
        if shared is not None and id(shared) in written:
            return written[id(shared)]
        path = directory / f"{name}.tsv"
        path.parent.mkdir(parents=True, exist_ok=True)
        types = tsv.write_table(path, add_symbol_column(build_table(), fitted.dataset))
        written[id(shared)] = {"file": f"{name}.tsv", "types": types}
        return written[id(shared)]

    chosen, matrix = Result(fitted), fitted.matrix
    prefixes = {k: "" if k == chosen.k else f"k{k}/" for k in fitted.fits}
    fits = {
        k: _store_fit(fitted, k, prefixes[k], store_table)
        for k in sorted(fitted.fits, key=lambda k: k != chosen.k)
    }
    for k, fit in fitted.fits.items():
        fits[k]["parameters"] = {
            name: f"{prefixes[k]}parameters/{name}.npy" for name in fit.parameters
        }
        for name, file in fits[k]["parameters"].items():
            (directory / file).parent.mkdir(exist_ok=True)
            np.save(directory / file, fit.parameters[name], allow_pickle=False)
        for name, values in fit.row_values.items():
            file = fits[k].setdefault("row_values", {})[name] = (
                f"{prefixes[k]}row_values/{name}.npy"
            )
            (directory / file).parent.mkdir(exist_ok=True)
            np.save(
                directory / file, matrix.rows.expand_to_input(values, np.nan), allow_pickle=False
            )
    _store_posteriors(fitted, prefixes, fits, directory)
    labels = {f"k{k}": chosen.at(k).labels for k in fitted.fits}
    store_table("labels", lambda: pd.DataFrame({"id": chosen.ids, **labels}))
    profiles = chosen.profiles
    tsv.write_matrix(
        directory / "profiles.tsv", "cluster", profiles.index, profiles.columns, profiles.to_numpy()
    )
    input_rows = fitted.dataset.rows if fitted.axis == "genes" else fitted.dataset.columns
    reasons = matrix.rows.reasons[input_rows.retained_indices]
    stored = {
        "settings": fitted.settings,
        "choice": {
            "k": fitted.choice.k,
            "reason": fitted.choice.reason,
            "values": list(fitted.choice.values.items()),
        },
        "notes": fitted.notes,
        "validators": fitted.validators,
        "precomputed": fitted.is_precomputed,
        "diagnostic_tables": fitted.diagnostic_tables,
        "set_aside": {
            reason: np.flatnonzero(reasons == reason) for reason in dict.fromkeys(reasons) if reason
        },
        "weights": matrix.columns.get("weight"),
        "fits": [{"k": k, **fits[k]} for k in fitted.fits],
        "tables": {
            name: store_table(f"validation/{name}", result_table.copy)
            for name, result_table in fitted.tables.items()
        },
    }
    write_json(directory / "result.json", stored, indent=1)


def _store_posteriors(
    fitted: FittedAnalysis,
    prefixes: dict[int, str],
    entries: dict[int, dict[str, Any]],
    directory: Path,
) -> None:
    files: dict[int, str] = {}
    for k, entry in entries.items():
        if (posterior := fitted.fits[k].posterior) is None:
            continue
        if id(posterior) not in files:
            files[id(posterior)] = f"{prefixes[k]}draws.npy"
            dtype = np.result_type(*map(np.min_scalar_type, (posterior.min(), posterior.max())))
            compact = np.ascontiguousarray(posterior, dtype)
            np.save(directory / files[id(posterior)], compact, allow_pickle=False)
            if posterior.shape[1] <= _MAX_PAIRWISE_ROWS:
                probabilities = Result(fitted, k).pairwise()
                path = directory / f"{prefixes[k]}pairwise.tsv"
                tsv.write_matrix(
                    path, "id", probabilities.index, probabilities.columns, probabilities.to_numpy()
                )
        entry["posterior"] = files[id(posterior)]


def _store_fit(
    fitted: FittedAnalysis, k: int, prefix: str, store_table: Callable[..., TableEntry]
) -> dict[str, Any]:
    fit, result, matrix = fitted.fits[k], Result(fitted, k), fitted.matrix
    parts = {"assignments": store_table(f"{prefix}assignments", lambda: result.assignments)}
    for part, tree in ("tree", fit.tree), ("column_tree", fit.column_tree):
        if tree is not None:
            merges = pd.DataFrame(tree, columns=list(_TREE_COLUMNS))
            parts[part] = store_table(
                f"{prefix}{part}", partial(merges.astype, _TREE_COLUMNS), tree
            )
    if (memberships := result.memberships) is not None:
        columns = {str(label + 1): column for label, column in enumerate(memberships.T)}
        parts["memberships"] = store_table(
            f"{prefix}memberships", lambda: pd.DataFrame({"id": result.ids, **columns})
        )
    if vectors := {name: values for name, values in result.row_values.items() if values.ndim == 1}:
        store_table(f"{prefix}row_values", lambda: pd.DataFrame({"id": result.ids, **vectors}))
    if fit.column_labels is not None:
        column_clusters = pd.DataFrame({"id": matrix.columns.ids, "cluster": fit.column_labels + 1})
        parts["column_labels"] = store_table(f"{prefix}column_clusters", lambda: column_clusters)
    if fit.layers:
        members = [
            (number, axis_name, int(index), metadata.ids[index])
            for number, layer in enumerate(fit.layers, 1)
            for axis_name, indices, metadata in (
                ("row", layer.rows, matrix.rows),
                ("column", layer.columns, matrix.columns),
            )
            for index in indices
        ]
        table = pd.DataFrame(members, columns=["layer", "side", "position", "id"])
        parts["layers"] = store_table(f"{prefix}layers", lambda: table)
    tables = {
        name: store_table(f"{prefix}tables/{name}", result_table.copy, result_table)
        for name, result_table in fit.tables.items()
    }
    summary = {"scores": dict(fit.scores), "details": dict(fit.details), "notes": fit.notes}
    return {
        **summary,
        "ordered": fit.ordered,
        "relative": fit.relative,
        "clusters": fit.k,
        "verdict": fit.verdict and _serialize_verdict(fit.verdict),
        "layer_count": len(fit.layers),
        "parts": parts,
        "tables": tables,
    }


def read_analysis(
    name: str, open_file: FileLocator, data: Dataset, record: dict[str, Any], directory: Path
) -> FittedAnalysis:
    stored = complete_analysis(read_json(open_file(f"{name}/result.json")))
    loaded: dict[str, pd.DataFrame] = {}

    def read_table(entry: TableEntry) -> pd.DataFrame:
        if entry["file"] not in loaded:
            path, is_escaped = (
                open_file(f"{name}/{entry['file']}"),
                record["format"] >= FIRST_ESCAPED_FORMAT,
            )
            loaded[entry["file"]] = tsv.read_table(path, entry["types"], is_escaped=is_escaped)
        return loaded[entry["file"]]

    @cache
    def read_array(path: str) -> Any:
        return freeze_array(np.load(open_file(f"{name}/{path}"), allow_pickle=False))

    input_matrix = data.orient_by_axis(record["axis"])
    indices = np.arange(input_matrix.shape[0])
    matrix = exclude_unusable_rows(
        input_matrix,
        {reason: np.isin(indices, rows) for reason, rows in stored["set_aside"].items()},
    )
    if weights := stored.get("weights"):
        fields = {"weight": matrix.columns.expand_to_input(np.array(weights, float), 0)}
        matrix = replace(matrix, columns=matrix.columns.with_fields(fields))
    fits, confidence, filtered_nearest = {}, {}, {}
    for entry in stored["fits"]:
        parts = {
            part: read_table(entry_location) for part, entry_location in entry["parts"].items()
        }
        assigned = parts["assignments"].iloc[matrix.rows.retained_indices]
        confidence[entry["k"]] = AssignmentConfidence(
            assigned["confidence"].to_numpy(), assigned["nearest"].to_numpy() - 1
        )
        filtered_nearest[entry["k"]] = parts["assignments"]["nearest"].to_numpy() - 1
        fits[entry["k"]] = Fit(
            freeze_array(assigned["cluster"].to_numpy() - 1),
            tree=parts["tree"].to_numpy(float) if "tree" in parts else None,
            column_tree=parts["column_tree"].to_numpy(float) if "column_tree" in parts else None,
            k=entry.get("clusters"),
            relative=entry.get("relative", False),
            verdict=_parse_verdict(entry["verdict"]) if entry.get("verdict") else None,
            parameters={
                title: read_array(path) for title, path in entry.get("parameters", {}).items()
            },
            row_values={
                title: read_array(path)[matrix.rows.retained_indices]
                for title, path in entry.get("row_values", {}).items()
            },
            posterior=read_array(entry["posterior"]) if "posterior" in entry else None,
            memberships=_get_memberships(parts["memberships"])[matrix.rows.retained_indices]
            if "memberships" in parts
            else None,
            column_labels=parts["column_labels"]["cluster"].to_numpy() - 1
            if "column_labels" in parts
            else None,
            layers=[
                _parse_layer(parts["layers"], number + 1) for number in range(entry["layer_count"])
            ],
            tables={
                title: read_table(entry_location)
                for title, entry_location in entry["tables"].items()
            },
            **{key: entry[key] for key in ("scores", "details", "notes", "ordered")},
        )
    choice = stored["choice"]
    return FittedAnalysis(
        data,
        matrix,
        fits,
        record["axis"],
        record["seed"],
        stored["settings"],
        directory,
        stored["notes"],
        tables={
            title: read_table(entry_location) for title, entry_location in stored["tables"].items()
        },
        validators=stored.get("validators", []),
        decisions=record.get("decisions", []),
        is_precomputed=stored["precomputed"],
        diagnostic_tables=stored["diagnostic_tables"],
        derived={
            "choice": Choice(choice["k"], choice["reason"], dict(choice["values"])),
            "confidence": confidence,
            "filtered_nearest": filtered_nearest,
        },
    )


def _get_memberships(table: pd.DataFrame) -> Floats:
    return table.drop(columns=["id", SYMBOL_COLUMN], errors="ignore").to_numpy(float)


def _serialize_verdict(verdict: Verdict) -> dict[str, Any]:
    """The keys are part of the stored format, whatever the fields are called."""
    return {
        "structure": verdict.structure,
        "k": verdict.k,
        "summary": verdict.summary,
        "sure": verdict.sure,
        "runners_up": verdict.runners_up,
        "checks": [
            {
                "name": check.name,
                "meaning": check.meaning,
                "value": check.value,
                "limit": check.limit,
                "wanted": check.direction,
            }
            for check in verdict.checks
        ],
        "remarks": verdict.remarks,
        "levels": verdict.levels,
    }


def _parse_verdict(stored: dict[str, Any]) -> Verdict:
    checks = [
        Check(check["name"], check["meaning"], check["value"], check["limit"], check["wanted"])
        for check in stored["checks"]
    ]
    return Verdict(
        stored["structure"],
        stored["k"],
        stored["summary"],
        stored["sure"],
        stored["runners_up"],
        checks,
        stored["remarks"],
        stored.get("levels", ()),
    )


def _parse_layer(members: pd.DataFrame, number: int) -> Layer:
    layer_members = members[members["layer"] == number]
    return Layer(
        *(
            layer_members.loc[layer_members["side"] == axis_name, "position"].to_numpy()
            for axis_name in ("row", "column")
        )
    )

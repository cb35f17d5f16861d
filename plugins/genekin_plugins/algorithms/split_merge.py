"""Split one cluster of a parent result, or merge several."""

from typing import Annotated, Any, Self

import numpy as np
import pandas as pd
from pydantic import BeforeValidator, Field, field_validator, model_validator

from genekin.plugin import (
    Algorithm,
    ClusterDescriptions,
    Fit,
    InputError,
    IntArray,
    Matrix,
    MetricName,
    Settings,
    Tables,
    check_analysis,
    format_list,
    labels_by,
)


def _expand_algorithm_name(setting: object) -> object:
    return {"algorithm": setting} if isinstance(setting, str) else setting


AnalysisSettings = Annotated[
    dict[str, Any],
    BeforeValidator(_expand_algorithm_name, json_schema_input_type=str | dict[str, Any]),
]
"""A setting that holds another algorithm: its name, or its settings with `algorithm`."""


class DerivedAnalysisSettings(Settings):
    of: str
    """The name of the parent analysis, which precedes this one in the config."""
    metric: MetricName | None = None
    """The metric for each row's confidence; by default that of the parent analysis."""


class Split(DerivedAnalysisSettings):
    cluster: int = Field(ge=1)
    """The number of the cluster to split, in the parent analysis."""
    into: int | None = Field(None, ge=2)
    """The number of subclusters. By default the algorithm selects it."""
    by: AnalysisSettings = {"algorithm": "auto"}  # noqa: RUF012
    """The algorithm that splits the cluster: its name, or its settings with `algorithm`."""

    @model_validator(mode="after")
    def _check_single_k(self) -> Self:
        if len(check_analysis(self.analysis).ks) > 1:
            raise ValueError("set the number of subclusters with `into`, or use `by: auto`")
        return self

    @property
    def analysis(self) -> dict[str, Any]:
        return {**self.by, "k": self.into or self.by.get("k")}


class Merge(DerivedAnalysisSettings):
    clusters: tuple[tuple[int, ...], ...] = Field(min_length=1)
    """The numbers of the clusters to merge, or several such lists."""

    @field_validator("clusters", mode="before", json_schema_input_type=list[int | list[int]])
    @classmethod
    def _wrap_single_group(cls, raw_clusters: object) -> object:
        is_flat = isinstance(raw_clusters, list | tuple) and not any(
            isinstance(c, list | tuple) for c in raw_clusters
        )
        return [raw_clusters] if is_flat else raw_clusters


def _get_parent_labels(data: Matrix, requested: list[int]) -> IntArray:
    labels = data.rows.fields["earlier"][data.rows.retained_indices]
    known_clusters = np.unique(labels[labels >= 0]) + 1
    if unknown_clusters := [cluster for cluster in requested if cluster not in known_clusters]:
        raise InputError(
            f"there is no cluster {format_list(unknown_clusters)}. The parent result has: "
            f"{format_list(known_clusters, 30) or 'none'}."
        )
    return labels


def _build_fit(parent_labels: IntArray, labels: IntArray, notes: list[str]) -> Fit:
    is_assigned, labels = labels >= 0, labels.copy()
    labels[is_assigned] = np.unique(labels[is_assigned], return_inverse=True)[1]
    pairs = pd.DataFrame({"cluster": labels, "earlier": parent_labels + 1})[parent_labels >= 0]
    origins = pairs.groupby(["earlier", "cluster"]).size().reset_index(name="rows")
    return Fit(labels, tables={"origins": origins}, notes=notes)


def split_cluster(data: Matrix, settings: Split, k: None, rng: np.random.Generator) -> Fit:
    parent_labels = _get_parent_labels(data, [settings.cluster])
    is_member = parent_labels == settings.cluster - 1
    labels_by_k = labels_by(data.take(is_member), settings.analysis, int(rng.integers(2**63)))
    subcluster_labels, labels = next(iter(labels_by_k.values())), parent_labels.copy()
    if len(np.unique(subcluster_labels[subcluster_labels >= 0])) < 2:
        warning = (
            f"cluster {settings.cluster} has no subclusters, and is unchanged. "
            "To force a split, set `into`"
        )
        return _build_fit(parent_labels, labels, [warning])
    labels[is_member] = np.where(
        subcluster_labels < 0, -1, subcluster_labels + parent_labels.max() + 1
    )
    return _build_fit(parent_labels, labels, [])


def merge_clusters(data: Matrix, settings: Merge, k: None, rng: np.random.Generator) -> Fit:
    listed = [cluster for group in settings.clusters for cluster in group]
    if len(set(listed)) < len(listed) or min(map(len, settings.clusters)) < 2:
        raise InputError(
            "clusters: each list needs at least two clusters, and no cluster may be repeated"
        )
    parent_labels = _get_parent_labels(data, listed)
    labels = parent_labels.copy()
    for group in settings.clusters:
        labels[np.isin(parent_labels + 1, group)] = group[0] - 1
    return _build_fit(parent_labels, labels, [])


def _describe_clusters(tables: Tables) -> ClusterDescriptions:
    origins = tables["origins"].groupby("cluster")["earlier"]
    return {"Earlier cluster": origins.agg(lambda numbers: format_list(numbers, 20)).to_dict()}


SPLIT = Algorithm(
    "split",
    split_cluster,
    Split,
    k="never",
    follows=True,
    missing=True,
    describe=_describe_clusters,
    title="splitting a cluster of a parent result",
    summary="Splits one cluster of a parent analysis.",
)
MERGE = Algorithm(
    "merge",
    merge_clusters,
    Merge,
    k="never",
    follows=True,
    missing=True,
    describe=_describe_clusters,
    title="merging clusters of a parent result",
    summary="Merges clusters of a parent analysis.",
)

"""Transforms raw counts to a normalized log scale with approximately constant variance."""

from pydantic import Field

from genekin.plugin import (
    Dataset,
    InputError,
    NormalizationMethod,
    Settings,
    Transform,
    format_list,
    infer_scale,
    normalize_samples,
    stabilize_counts,
    take_log2,
)
from genekin_plugins.transforms.normalize import is_depth_scaling, select_method
from genekin_plugins.transforms.power import reject_logged_data


class Counts(Settings):
    dispersion: float | None = Field(None, gt=0, le=1000)
    """The a in variance = mean + a mean^2. By default it is estimated from the data."""
    method: NormalizationMethod | None = None
    """How the size factors are estimated, as in the step `normalize`. By default `depth` for
    single cells, and otherwise `stable_genes`. After `depth` the log is log2(1 + x), which keeps
    sparse data sparse, unless `dispersion` is set."""
    depth: float | None = Field(None, gt=0)
    """The total of each sample, by default the median. It implies the method `depth`."""


def transform_counts(data: Dataset, settings: Counts) -> Dataset:
    reject_logged_data(data)
    method = select_method(data, settings.method, settings.depth) or "stable_genes"
    is_empty = data.compute_sample_totals().detected_counts == 0
    is_scaled = method == "depth" and not data.normalized
    transformed = normalize_samples(data, "counts", method, settings.depth) if is_scaled else data
    if method == "depth" and settings.dispersion is None:
        transformed = take_log2(transformed)
    else:
        transformed = stabilize_counts(transformed.densify(), method, settings.dispersion)
    if is_empty.any():
        raise InputError(
            f"there are no counts in {format_list(data.columns.ids[is_empty])}. "
            "Exclude such samples with the step `select`, or `filter_samples: {min_detected: 1}`."
        )
    if infer_scale(data) == "log":
        return transformed.with_notes("the values are distributed like logs, not like counts")
    return transformed


def resolve_method(data: Dataset, settings: Counts) -> Counts:
    if settings.method or settings.depth:
        return settings
    return settings.model_copy(update={"method": select_method(data, None, None)})


PLUGIN = Transform(
    "counts",
    transform_counts,
    Counts,
    effect="log2",
    sparse=True,
    resolve=resolve_method,
    title="normalization by size factors with a log2 transform",
    summary="For raw counts: divides by size factors, then takes a variance-stabilizing log2.",
    cite=["Anders and Huber 2010, Genome Biology 11:R106"],
    cite_if=lambda settings: settings.dispersion is not None or not is_depth_scaling(settings),
)

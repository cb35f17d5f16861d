"""Excludes near-empty samples, such as droplets without a cell."""

from dataclasses import replace
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from genekin.plugin import Dataset, InputError, Settings, Transform


class SampleFilterSettings(Settings):
    min_total: float | None = Field(None, gt=0)
    """The minimum sum of a sample's values: its total count."""
    min_detected: int | None = Field(None, ge=1)
    """The minimum number of genes with a nonzero value in a sample."""

    @model_validator(mode="after")
    def _require_rule(self) -> Self:
        if self.min_total is None and self.min_detected is None:
            raise ValueError("give at least one of min_total, min_detected")
        return self


def filter_samples(data: Dataset, settings: SampleFilterSettings) -> Dataset:
    if data.components:
        raise InputError("principal components have no total count. Put this step before `pca`.")
    totals, detected_counts = data.compute_sample_totals()
    # For values that are normalized already, this is the only trace of a cell's depth.
    detected_genes = data.columns.expand_to_input(detected_counts.astype(float), np.nan)
    data = replace(data, columns=data.columns.with_fields({"detected_genes": detected_genes}))
    is_retained = np.ones(len(totals), bool)
    for statistics, minimum, name in (
        (totals, settings.min_total, "total"),
        (detected_counts, settings.min_detected, "detected genes"),
    ):
        if minimum is not None:
            is_low = statistics < minimum
            reason = f"filter_samples: {name} below {minimum:g}"
            data = data.without_columns(is_low[is_retained], reason)
            is_retained &= ~is_low
    return data


PLUGIN = Transform(
    "filter_samples",
    filter_samples,
    SampleFilterSettings,
    selects=True,
    sparse=True,
    title="exclusion of near-empty samples",
    summary="Excludes samples or cells with a low total count or few detected genes.",
)

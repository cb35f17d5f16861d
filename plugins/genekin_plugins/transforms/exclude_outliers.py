"""Excludes outlying samples and shallow libraries, and stops at swapped samples."""

from dataclasses import replace
from typing import Literal

from genekin.plugin import (
    OUTLIER,
    SWAPPED,
    Dataset,
    SampleQuality,
    SampleSwapError,
    Scale,
    Settings,
    Transform,
    assess_samples,
)


class QualityActions(Settings):
    outliers: Literal["exclude", "keep"] = "exclude"
    """What to do with a sample that resembles no other, or whose library is far too shallow."""
    swaps: Literal["stop", "exclude", "keep"] = "stop"
    """What to do with a sample that resembles a group other than its own. `keep` uses it with
    its original label; it is never relabeled."""


class ExcludeOutliers(QualityActions):
    scale: Scale | None = None
    """The value type. By default it follows from the earlier steps, or from the values."""


def exclude_outliers(data: Dataset, settings: ExcludeOutliers) -> Dataset:
    return exclude_flagged_samples(data, assess_samples(data, settings.scale), settings)


def exclude_flagged_samples(
    data: Dataset, quality: SampleQuality, actions: QualityActions
) -> Dataset:
    """Return `data` with `quality` attached, and without the samples that `actions` exclude."""
    if actions.swaps == "stop" and quality.get_mask(SWAPPED).any():
        raise SampleSwapError(
            f"samples seem swapped: {quality.describe_samples(SWAPPED)}. Correct the sample sheet. "
            "To continue with the given labels, use --swaps keep or, to continue without these "
            "samples, --swaps exclude\n"
            "In Python and in the step exclude_outliers, the setting is `swaps`.",
            quality,
        )
    is_excluded = quality.get_mask(OUTLIER) & (actions.outliers == "exclude")
    is_excluded |= quality.get_mask(SWAPPED) & (actions.swaps == "exclude")
    reasons = data.columns.reasons.copy()
    flagged = quality.table[is_excluded]
    reasons[data.columns.retained_indices[is_excluded]] = [
        f"{flag}: {quality.evidence[name]}"
        for name, flag in zip(flagged["id"], flagged["flag"], strict=True)
    ]
    if is_excluded.any():
        data = data.take(columns=~is_excluded)
        data = replace(data, columns=data.columns.with_fields({"reason": reasons}))
    return replace(data, quality=quality)


PLUGIN = Transform(
    "exclude_outliers",
    exclude_outliers,
    ExcludeOutliers,
    selects=True,
    title="exclusion of outlying samples",
    summary="Excludes outlying samples and shallow libraries, and stops at swapped samples.",
)

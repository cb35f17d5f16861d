"""Expresses each sample as its difference from the control at the same time."""

from dataclasses import replace

import numpy as np

from genekin import kernel
from genekin.plugin import (
    UNCORRECTED,
    Dataset,
    InputError,
    Settings,
    Transform,
    build_design,
    count_levels,
)


def subtract_control(data: Dataset, _: Settings) -> Dataset:
    design = build_design(data.columns)
    if not design.condition.any():
        raise InputError(
            "this step needs at least two conditions. Give a sample sheet, and name its column as "
            "`condition` under `data`."
        )
    is_control = design.condition == 0
    control_times = np.where(is_control, design.time, -1)
    means = kernel.compute_cluster_means(data.values.T, control_times, count_levels(design.time)).T
    # These arrays describe the measurements, which the differences no longer are.
    arrays = {
        name: array
        for name, array in data.cells.items()
        if name not in ("read_counts", UNCORRECTED)
    }
    data = replace(data, cells=arrays)
    data = data.with_values(data.values - means[:, design.time], slope=lambda: 1)
    has_no_control = ~np.isin(design.time, control_times)
    data = data.without_columns(is_control, "the control, which was subtracted")
    return data.without_columns(has_no_control[~is_control], "no control at this time")


PLUGIN = Transform(
    "subtract_control",
    subtract_control,
    mixes=("samples",),
    effect="control_difference",
    title="subtraction of the control's mean at each time",
    summary="Subtracts the control's mean at the same time from each sample of another condition.",
)

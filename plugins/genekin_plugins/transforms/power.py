"""Logarithm, square-root and Box-Cox transforms, which are applied element by element."""

from dataclasses import replace

import numpy as np
from pydantic import Field

from genekin.plugin import (
    LINEAR_SCALES,
    Dataset,
    Floats,
    InputError,
    Settings,
    Transform,
    format_count,
    infer_scale,
    infer_value_scale,
    shift_values,
    take_log2,
)


class ShiftSettings(Settings):
    floor: float | None = None
    """Values below this minimum are first set to it."""
    pseudocount: float = 0.0
    """The constant that is added to every value, after `floor` is applied."""


class BoxCoxSettings(ShiftSettings):
    power: float | None = Field(None, ge=-5, le=5)
    """Lambda; 0 is the natural logarithm. By default, its maximum likelihood estimate."""


def _shift_and_validate(
    data: Dataset, settings: ShiftSettings, *, allow_zero: bool = False
) -> Floats:
    """Apply the floor and the pseudocount; require positive values, or zero if `allow_zero`."""
    values = shift_values(data.values, settings.floor, settings.pseudocount)
    is_invalid = values < 0 if allow_zero else values <= 0
    if is_invalid.any():
        raise InputError(
            f"{format_count(int(is_invalid.sum()), 'value')} cannot be transformed, being "
            f"{'negative' if allow_zero else 'zero or negative'}: "
            f"{data.describe_value(*np.argwhere(is_invalid)[0])}. "
            + _describe_likely_cause(data.values)
        )
    return values


def _describe_likely_cause(values: Floats) -> str:
    if np.nanmin(values) >= 0:
        return (
            "These look like counts or abundances with zeros. Give a pseudocount, as in "
            "`log2: {pseudocount: 1}`, or use the step `counts` for raw counts."
        )
    if infer_value_scale(values) == "linear with negatives":
        return (
            "These look like linear intensities, made negative by background subtraction. "
            "Raise them to a floor, as in `log2: {floor: 1}`."
        )
    return "The data look logged already, as signed log ratios are. Remove this step."


def reject_logged_data(data: Dataset) -> None:
    """Raise an `InputError` if an earlier step produced or declared logs."""
    if data.scale in ("log", "signed log"):
        raise InputError("the data are logged already, by an earlier step. Remove one of the two.")


def apply_log2(data: Dataset, settings: ShiftSettings) -> Dataset:
    reject_logged_data(data)
    keeps_zeros = settings.pseudocount == 1 and (settings.floor or 0) <= 0
    is_log1p = keeps_zeros and not data.find_outside(0, np.inf)
    values = None if is_log1p else _shift_and_validate(data, settings)
    if infer_scale(data) == "log":
        data = data.with_notes("the values are distributed as if they had been logged already")
    return take_log2(data, values)


def apply_sqrt(data: Dataset, settings: ShiftSettings) -> Dataset:
    roots = np.sqrt(_shift_and_validate(data, settings, allow_zero=True))

    def compute_slope() -> Floats:
        # The derivative at 0 is infinite, so the secant over one standard deviation is used.
        denominators = np.where(roots > 0, 2 * roots, np.sqrt(data.cells["spread"]))
        return np.divide(1, denominators, out=np.zeros_like(denominators), where=denominators > 0)

    return _clear_linear_scale(data.with_values(roots, slope=compute_slope))


def apply_box_cox(data: Dataset, settings: BoxCoxSettings) -> Dataset:
    logs = np.log(_shift_and_validate(data, settings))
    power = settings.power
    if power is None:
        power = _estimate_power(logs)
        data = data.with_notes(f"the power is {power:g}, by maximum likelihood")
    with np.errstate(over="ignore"):
        transformed = data.with_values(
            compute_box_cox_from_logs(logs, power), slope=lambda: np.exp((power - 1) * logs)
        )
    return _clear_linear_scale(transformed)


def _clear_linear_scale(data: Dataset) -> Dataset:
    """Reset a linear `scale`, so that the type of the transformed values is inferred."""
    return replace(data, scale=None) if data.scale in LINEAR_SCALES else data


def compute_box_cox_from_logs(logs: Floats, power: float) -> Floats:
    """Return the Box-Cox transform of the values whose natural logarithms are `logs`."""
    return np.expm1(power * logs) / power if power else logs


def _estimate_power(logs: Floats) -> float:
    """Maximize Box and Cox's (1964) profile likelihood on a grid.

    The model has a mean per gene and one variance. For values divided by their geometric mean, the
    maximum is at the minimum of the residual sum of squares.
    """
    logs = logs[(~np.isnan(logs)).sum(axis=1) > 1]
    if not len(logs):
        raise InputError("the power cannot be estimated from one value per gene. Set `power`.")
    logs = logs[:: logs.size // 500_000 + 1]
    logs = logs - np.nanmean(logs)

    def compute_residual_sum(power: float) -> float:
        values = compute_box_cox_from_logs(logs, power)
        with np.errstate(over="ignore", invalid="ignore"):
            squares = float(np.nansum((values - np.nanmean(values, axis=1, keepdims=True)) ** 2))
        return squares if np.isfinite(values[~np.isnan(logs)]).all() else np.inf

    coarse_power = min(np.arange(-8, 9) / 4, key=compute_residual_sum)
    return float(min((coarse_power + np.arange(-15, 16) / 100).round(2), key=compute_residual_sum))


LOG2 = Transform(
    "log2",
    apply_log2,
    ShiftSettings,
    mixes=(),
    effect="log2",
    sparse=True,
    title="a log2 transform",
    summary="The logarithm to base 2.",
)
SQRT = Transform(
    "sqrt",
    apply_sqrt,
    ShiftSettings,
    mixes=(),
    title="a square-root transform",
    summary="The square root.",
)
BOX_COX = Transform(
    "box_cox",
    apply_box_cox,
    BoxCoxSettings,
    title="a Box-Cox transform",
    summary="The Box-Cox transform, (x^power - 1) / power.",
    cite=["Box and Cox 1964, Journal of the Royal Statistical Society B 26:211"],
)

"""Parses time labels such as 30min, 2 h, 1h30m, day 3, 6 months, t10 and 2024-05-01."""

import re
from collections.abc import Sequence
from datetime import datetime

import numpy as np

from genekin.errors import InputError, format_list
from genekin.runtime.arrays import Floats

_HOURS_PER_YEAR = 365.25 * 24
_UNIT_NAMES_BY_HOURS = {
    1 / 3600: "s sec secs second seconds",
    1 / 60: "m min mins minute minutes '",
    1: "h hr hrs hour hours hpi hpf hpt",
    24: "d day days dpi dpf dpt",
    168: "w wk wks week weeks",
    _HOURS_PER_YEAR / 12: "mo mos mth mths month months",
    _HOURS_PER_YEAR: "y yr yrs year years",
}
_HOURS_BY_UNIT = {
    word: hours for hours, words in _UNIT_NAMES_BY_HOURS.items() for word in words.split()
}
_NUMBER = r"\d+(?:[.,]\d+)?"
_UNIT = "|".join(sorted(_HOURS_BY_UNIT, key=len, reverse=True))
_AMOUNT = re.compile(rf"({_NUMBER})[ _-]?({_UNIT})\.? ?")

_MAX_NAMES_WITHOUT_PROBE = 50


def _parse_label(label: str, *, short_prefixes: bool) -> tuple[float, bool] | None:
    """Return the amount, in hours if it has a unit, and whether it has one; `None` if invalid."""
    text = re.sub(r"^(time|tp|t)[ _=]*(?=[-\d])", "", " ".join(label.casefold().split()))
    text = re.sub(r"[ _-]old$", "", text)
    text = re.sub(r"^(\d+ ?y[a-z]* ?\d+ ?)m$", r"\1mo", text)  # as in 1y6m
    sign, text = (-1, text[1:]) if text.startswith("-") else (1, text)
    if re.fullmatch(_NUMBER, text):
        return sign * float(text.replace(",", ".")), False
    if (match := re.fullmatch(rf"({_UNIT})[ _]?({_NUMBER})", text)) and (
        short_prefixes or (len(match[1]) > 2 and match[1] != "mos")
    ):
        text = match[2] + match[1]
    if match := re.fullmatch(r"(\d+):([0-5]\d)(?::([0-5]\d))?", text):
        text = f"{match[1]}h{match[2]}m{match[3] or 0}s"
    if text and not _AMOUNT.sub("", text):
        hours = sum(
            float(n.replace(",", ".")) * _HOURS_BY_UNIT[unit] for n, unit in _AMOUNT.findall(text)
        )
        return sign * round(hours, 12), True
    return None


def _resolve_unit_m(labels: Sequence[str], *, short_prefixes: bool) -> dict[str, str]:
    """Return new spellings for the labels whose only unit is `m`, where it is not minutes.

    It is minutes beside hours or seconds, and months beside weeks or years.
    """
    amounts, units = {}, set()
    for label in labels:
        if not (time := _parse_label(label, short_prefixes=short_prefixes)) or not time[1]:
            continue
        words = re.findall(r"[^\W\d_]+", re.sub(r"(?i)^(time|tp|t)(?![a-z])|old$", "", label))
        if words in (["m"], ["M"]):
            amounts[label] = time[0] * 60
        elif time[0]:
            units |= {
                _HOURS_BY_UNIT[word.casefold()]
                for word in words
                if word.casefold() in _HOURS_BY_UNIT
            }
    if not any(amounts.values()):
        return {}
    is_upper_case = any("M" in label for label in amounts)
    has_short_unit, has_long_unit = min(units, default=24) < 24, max(units, default=24) > 24
    # Beside `2h` or `30min`, a capital was chosen to mean something other than minutes.
    is_contrasted = is_upper_case and not all(label == label.upper() for label in labels)
    if has_long_unit and not has_short_unit:
        unit = "mo"
    elif has_short_unit and not has_long_unit and not is_contrasted:
        return {}
    elif not units:
        # Order and spacing are the same in both units, so a capital M is read as no unit.
        unit = "" if is_upper_case else "m"
    else:
        raise InputError(
            f"{format_list(repr(label) for label in amounts)} may "
            "be minutes or months. Write `min` or "
            "`mo`, or list the labels in order under `time_order`."
        )
    return {label: re.sub(r"(?i)[ _-]?(?<![a-z])m(?![a-z])", unit, label) for label in amounts}


def read_times(labels: Sequence[str], *, short_prefixes: bool = True) -> Floats:
    """Parse time labels as numbers.

    Parameters
    ----------
    labels : sequence of str
        Numbers, with or without units, or ISO dates.
    short_prefixes : bool, default True
        Whether a unit of one or two letters may precede its number, as in `D1`.

    Returns
    -------
    ndarray of float, shape (len(labels),)
        Hours for labels with units, hours since the earliest for dates, or else the numbers.

    Raises
    ------
    InputError
        If a label is not a time, its unit is ambiguous, or only some labels have a unit.
    """
    if all(re.match(r"\d{4}-\d\d-\d\d", label) for label in labels):
        try:
            timestamps = [datetime.fromisoformat(label) for label in labels]
            start = min(timestamps)
            return np.array([(moment - start).total_seconds() / 3600 for moment in timestamps])
        except (ValueError, TypeError) as error:
            raise InputError(f"the dates cannot be read or compared ({error})") from None
    spellings = _resolve_unit_m(list(dict.fromkeys(labels)), short_prefixes=short_prefixes)
    parsed = {
        label: _parse_label(spellings.get(label, label), short_prefixes=short_prefixes)
        for label in labels
    }
    times = {label: time for label, time in parsed.items() if time}
    if len(times) < len(parsed):
        raise InputError(
            f"{format_list(repr(label) for label in parsed if label not in times)} cannot be read "
            "as a time. Write numbers, with or without units (30min, 2h, 3d, 6mo), or dates as "
            "2024-05-31; or list the labels in order under `time_order`; or set `time: none`."
        )
    unitless_labels = [label for label, (amount, unit) in times.items() if amount and not unit]
    if unitless_labels and any(unit and amount for amount, unit in times.values()):
        raise InputError(
            f"some times have a unit, but {format_list(unitless_labels)} "
            "has none. Give each its unit."
        )
    return np.array([times[label][0] for label in labels])


def parse_times_in_names(names: Sequence[str]) -> Floats | None:
    """Return the times if `names` are distinct times. `D1` or `H2` is too ambiguous to count."""
    try:
        # The first name rules out most files, which may have 100,000 columns.
        if len(names) > _MAX_NAMES_WITHOUT_PROBE:
            read_times(names[:1], short_prefixes=False)
        times = read_times(names, short_prefixes=False)
    except InputError:
        return None
    return times if len(set(times)) == len(times) > 1 else None

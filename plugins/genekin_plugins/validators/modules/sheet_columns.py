"""Interprets the columns of a sample sheet as numeric traits or factors."""

import re
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from genekin.plugin import AxisMetadata, BoolArray, Floats, IntArray

_MAX_LEVELS = 100
_MIN_PARSED_FRACTION = 0.8
_MISSING_LABELS = ("", "na", "n/a", "#n/a", "nan", "nat", "null", "unknown", "?", ".", "--")
_ID_HEADING = re.compile(r"(?i:(.*[\W_])?(id|barcode|accession))|.*[a-z]I[Dd]")
_DATE = r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}([ T].*)?"
_DATE_FORMATS = ("ISO8601", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y")


@dataclass(frozen=True, eq=False)
class Trait:
    """A column of the sample sheet that can be tested."""

    name: str
    kind: Literal["number", "date", "factor"]
    values: Floats
    """For each sample: the number, the day, or the index in `levels`. NaN if it is missing."""
    levels: tuple[str, ...] = ()

    @property
    def is_observed(self) -> BoolArray:
        return ~np.isnan(self.values)

    def is_determined_by(self, codes: IntArray) -> bool:
        """Return whether the samples that share a code all have the same observed value."""
        pairs = pd.DataFrame({"code": codes, "value": self.values}).dropna().drop_duplicates()
        return pairs["code"].is_unique

    def has_partition(self, codes: IntArray) -> bool:
        """Return whether the observed values group the samples exactly as `codes` do."""
        values, observed_codes = self.values[self.is_observed], codes[self.is_observed]
        return len(set(values)) == len(set(observed_codes)) and self.is_determined_by(codes)


def parse_traits(samples: AxisMetadata) -> tuple[list[Trait], dict[str, str]]:
    """Return the testable columns of the sheet and, by heading, why each other one is not."""
    traits, skipped = [], {}
    for heading, column in samples.to_frame("sample").items():
        parsed = _parse_column(str(heading), column, samples)
        if isinstance(parsed, Trait):
            traits.append(parsed)
        else:
            skipped[str(heading)] = parsed
    return traits, skipped


def _parse_column(name: str, column: "pd.Series[Any]", samples: AxisMetadata) -> Trait | str:
    """Return the trait, or the reason why the column is none."""
    labels = column.convert_dtypes().astype("string").str.strip()
    labels = labels.mask(labels.str.casefold().isin(_MISSING_LABELS))
    if labels.nunique() < 2:
        return "constant" if labels.count() else "no values"
    if _matches_role(labels, samples, "subject"):
        return "identifies the subjects"
    is_time = _matches_role(labels, samples, "time")
    is_categorical = (
        isinstance(column.dtype, pd.CategoricalDtype)
        or (_matches_role(labels, samples, "batch") and labels.str.fullmatch(r"\d+").all())
        or _ID_HEADING.fullmatch(name)
    )
    if is_categorical:
        return _parse_factor(name, labels)
    if (days := _parse_dates(labels)) is not None:
        return Trait(name, "date", days)
    numbers = pd.to_numeric(labels, errors="coerce").to_numpy(float, na_value=np.nan)
    numbers = np.where(np.isfinite(numbers), numbers, np.nan)
    observed = np.sort(numbers[~np.isnan(numbers)])
    if len(observed) >= _MIN_PARSED_FRACTION * labels.count() and np.ptp(observed) > 0:
        is_row_number = len(observed) == len(numbers) and (np.diff(observed) == 1).all()
        return "an identifier" if is_row_number and not is_time else Trait(name, "number", numbers)
    if is_time:
        return Trait(name, "number", np.asarray(samples.get("time"), float))
    return _parse_factor(name, labels)


def _matches_role(labels: "pd.Series[Any]", samples: AxisMetadata, role: str) -> bool:
    """Return whether `labels` are those of the column that has `role`."""
    role_labels = samples.get("time_label" if role == "time" else role)
    return role_labels is not None and labels.fillna("").tolist() == role_labels.tolist()


def _parse_dates(labels: "pd.Series[Any]") -> Floats | None:
    """Return the days since 1970, or `None` unless exactly one date format fits all labels."""
    if not labels.dropna().str.fullmatch(_DATE).all():
        return None
    candidates = [
        pd.to_datetime(labels, format=date_format, errors="coerce", utc=True)
        for date_format in _DATE_FORMATS
    ]
    complete = [dates for dates in candidates if dates.count() == labels.count()]
    if len(complete) != 1:
        return None
    return np.asarray((complete[0] - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1), float)


def _parse_factor(name: str, labels: "pd.Series[Any]") -> Trait | str:
    """Encode the levels in sorted order. A level with one sample counts as missing."""
    counts = labels.value_counts()
    replicated = counts[counts > 1]
    if 2 * replicated.sum() <= counts.sum():
        return "an identifier"
    if len(replicated) > _MAX_LEVELS:
        return f"more than {_MAX_LEVELS} levels"
    if len(replicated) < 2:
        return "only one level has several samples"
    levels = sorted(replicated.index)
    codes = pd.Index(levels, dtype=object).get_indexer(pd.Index(labels.fillna(""), dtype=object))
    return Trait(name, "factor", np.where(codes < 0, np.nan, codes), tuple(levels))

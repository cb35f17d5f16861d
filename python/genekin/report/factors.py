"""Lists the sample sheet's factors, with colors that are consistent across figures."""

import zlib
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.colors import to_hex

from genekin import kernel
from genekin.contract.palette import assign_colors, get_condition_colors
from genekin.data.axis_metadata import AxisMetadata
from genekin.inputs.design.roles import parse_numbers
from genekin.inputs.metadata_join import format_label
from genekin.runtime.arrays import IntArray, StringArray, select_evenly_spaced

_MAX_TRACK_COUNT, _MAX_LEVEL_COUNT = 5, 14
_SUBSAMPLE_SIZE = 1000
_ROLES = "condition", "class", "batch", "subject"
# Paul Tol's light and muted schemes. A factor starts at any index and wraps around, so the order
# keeps colors up to three indices apart distinct in CIELAB, also under deuteranopia.
_LEVEL_COLORS = (
    *("#DDCC77", "#555555", "#FFAABB", "#999933", "#77AADD", "#882255", "#44BB99"),
    *("#BBCC33", "#117733", "#332288", "#EE8866", "#AA4499", "#99DDFF", "#CC6677"),
)


class Track(NamedTuple):
    """A factor over the samples."""

    name: str
    levels: list[str]
    colors: list[str]
    codes: IntArray
    """Each sample's level; -1 if it has none."""
    ordered: bool = False


def list_tracks(samples: AxisMetadata) -> list[Track]:
    """Return the first few factors whose levels fit a legend, for the bands of a heat map."""
    factors = list_factors(samples)
    return [f for f in factors if f.ordered or len(f.levels) <= _MAX_LEVEL_COUNT][:_MAX_TRACK_COUNT]


def list_factors(samples: AxisMetadata, max_level_count: int = _MAX_LEVEL_COUNT) -> list[Track]:
    """Return the time, the other roles, and each column of at most `max_level_count` levels.

    A level's color depends on the input's samples, so it is the same for any subset of them.
    """
    factors = []
    if (times := samples.get("time")) is not None and len(set(times)) > 1:
        _, first_indices, codes = np.unique(times, return_index=True, return_inverse=True)
        input_times = np.unique(samples.fields["time"])
        input_greys = _list_greys(len(input_times))
        time_labels = list(samples.fields["time_label"][samples.retained_indices][first_indices])
        greys = [input_greys[index] for index in input_times.searchsorted(times[first_indices])]
        factors.append(Track("time", time_labels, greys, codes, ordered=True))
    columns = {role: samples.fields[role] for role in _ROLES if role in samples.fields}
    roles = set(columns)
    for heading, column in () if samples.table is None else samples.table.items():
        if str(heading) not in columns and not _has_many_values(column, samples, max_level_count):
            columns[str(heading)] = _format_labels(column)
    for name, input_labels in columns.items():
        labels = input_labels[samples.retained_indices]
        # A factor that varies within merged replicates is undefined for their mean.
        if (
            "group" in samples.fields
            and (input_labels[samples.fields["group"]] != input_labels).any()
        ):
            continue
        codes, levels = pd.factorize(np.where(labels == "", None, labels), sort=True)  # type: ignore[call-overload]
        if not 1 < len(levels) < len(labels):
            continue
        if name not in roles and len(levels) > max_level_count:
            continue
        if any(kernel.compute_pair_scores(f.codes + 1, codes + 1)["rand"] == 1 for f in factors):
            continue
        if name == "condition" and name in roles:
            colors = get_condition_colors(samples)
        else:
            start = zlib.crc32(name.encode(errors="replace")) % len(_LEVEL_COLORS)
            palette = _LEVEL_COLORS[start:] + _LEVEL_COLORS[:start]
            colors = assign_colors(sorted(set(input_labels)), palette)
        factors.append(Track(name, list(levels), [colors[level] for level in levels], codes))
    return factors


def _list_greys(level_count: int) -> list[str]:
    return [to_hex(rgb) for rgb in colormaps["Greys"](np.linspace(0.25, 0.95, level_count))]


def order_numeric_levels(track: Track) -> Track:
    """Return `track` on a gray scale, if its levels are numbers and outnumber the colors."""
    if track.ordered or len(track.levels) <= len(_LEVEL_COLORS):
        return track
    if np.isnan(numbers := parse_numbers(track.levels)).any():
        return track
    order = np.argsort(numbers, kind="stable")
    codes = np.where(track.codes < 0, -1, np.argsort(order)[track.codes])
    levels = [track.levels[index] for index in order]
    return Track(track.name, levels, _list_greys(len(levels)), codes, ordered=True)


def _has_many_values(column: "pd.Series[Any]", samples: AxisMetadata, max_level_count: int) -> bool:
    """Return whether a subsample shows that `column` has too many levels to be a factor."""
    values = column.iloc[select_evenly_spaced(samples.retained_indices, _SUBSAMPLE_SIZE)]
    return len(set(map(format_label, values.tolist())) - {""}) > max_level_count


def _format_labels(column: "pd.Series[Any]") -> StringArray:
    """Return `format_label` of each value, which is called once for each distinct value."""
    # Equal values of different types, such as 1 and True, have different labels.
    if pd.api.types.infer_dtype(column).startswith("mixed"):
        return np.array(list(map(format_label, column.tolist())), object)
    codes, values = pd.factorize(column)
    labels: StringArray = np.array([*map(format_label, values.tolist()), ""], object)[codes]
    return labels

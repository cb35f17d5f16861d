"""Defines the style and the label helpers common to all figures."""

import io
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axis import Axis
from matplotlib.figure import Figure

from genekin.contract.palette import CLUSTER_COLORS, truncate_label
from genekin.runtime.arrays import Floats
from genekin.runtime.locks import Lock

DEFAULT_SIZE = 7, 4.2
"""In inches, for a figure that does not set its size."""
_RC_PARAMS = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": f"cycler(color={[color[1:] for color in CLUSTER_COLORS]})",
    "savefig.dpi": 200,
    # With hinting, the width of a label varies by 10% with the resolution, so a fitted one is cut.
    "text.hinting": "no_hinting",
    # An id such as $x_1$ is text, not a formula.
    "text.parse_math": False,
    "text.usetex": False,
    # Text stays editable, and the output is deterministic.
    "svg.fonttype": "none",
    "pdf.fonttype": 42,
    "svg.hashsalt": "genekin",
}
_INVALID_XML_CHARACTERS = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
# matplotlib's settings are global.
_lock = Lock()


@contextmanager
def apply_style() -> Iterator[None]:
    with _lock, matplotlib.rc_context(_RC_PARAMS), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


class StyledFigure(Figure):
    """A matplotlib figure that keeps genekin's style when it is saved or shown."""

    def savefig(self, *arguments: Any, **options: Any) -> None:
        with apply_style():
            super().savefig(*arguments, **options)

    def to_png(self, **options: Any) -> bytes:
        self.savefig(
            buffer := io.BytesIO(), format="png", pil_kwargs={"compress_level": 3}, **options
        )
        return buffer.getvalue()

    def to_bytes(self, file_format: str, dpi: int) -> bytes:
        """Return the content of a PNG, SVG or PDF file, without a timestamp."""
        if file_format != "pdf":
            return self.to_png(dpi=dpi) if file_format == "png" else self.to_svg(dpi=dpi)
        self.savefig(buffer := io.BytesIO(), format="pdf", dpi=dpi, metadata={"CreationDate": None})
        return buffer.getvalue()

    def to_svg(self, **options: Any) -> bytes:
        self.savefig(buffer := io.StringIO(), format="svg", metadata={"Date": None}, **options)
        return _INVALID_XML_CHARACTERS.sub("\ufffd", buffer.getvalue()).encode()

    def _repr_png_(self) -> bytes:
        return self.to_png(dpi=100)


def estimate_label_width(labels: Sequence[str], font_size: float = 7) -> float:
    """Estimate the width of the longest label, in inches."""
    return 0.0089 * font_size * max(map(len, labels), default=0)


def set_tick_labels(
    axis: Axis, positions: Floats, names: Sequence[str], max_labels: int, rotation: float = 0
) -> float:
    """Label at most `max_labels` evenly spaced ticks, and return the label width in inches."""
    indices = np.arange(0, len(names), -(-len(names) // max_labels))
    labels = [truncate_label(names[i]) for i in indices.tolist()]
    axis.set_ticks(positions[indices], labels, fontsize=7, rotation=rotation)
    return estimate_label_width(labels)

"""Excludes the few on/off genes that would split every cluster of samples by sex."""

import numpy as np
import pandas as pd

from genekin.plugin import AxisMetadata, BoolArray, Dataset, Floats, Settings, Transform

_IS_MALE = {
    **dict.fromkeys(("m", "male", "man"), 1.0),
    **dict.fromkeys(("f", "female", "woman"), 0.0),
}
# XIST and the most highly expressed Y-linked genes of humans and mice, with their Ensembl ids.
_MARKERS = (
    *("XIST", "ENSG00000229807", "ENSMUSG00000086503"),
    *("DDX3Y", "ENSG00000067048", "ENSMUSG00000069045"),
    *("RPS4Y1", "ENSG00000129824"),
    *("EIF2S3Y", "ENSMUSG00000069049"),
)
_MARKER_PATTERN = rf"(?i)\b(?:{'|'.join(_MARKERS)})(?![\w-])"
_MIN_R_SQUARED, _FAMILY_ERROR_RATE = 0.6, 0.05
# More genes than the sex chromosomes explain are a program, or a subtype that follows the sex.
_MAX_GENE_COUNT, _MAX_GENE_FRACTION = 50, 0.05


def encode_sex(labels: pd.Series) -> Floats | None:
    """Return 1 for male, 0 for female and NaN otherwise; `None` unless the labels are sexes."""
    codes = labels.astype(str).str.strip().str.casefold().map(_IS_MALE)
    return np.asarray(codes, float) if codes.nunique() == 2 and codes.notna().mean() > 0.5 else None


def _list_sex_signals(data: Dataset) -> list[Floats]:
    """Return the sheet's columns of sexes, and the profile of the most variable marker gene."""
    columns = (encode_sex(column) for _, column in data.samples.items())
    signals = [codes for codes in columns if codes is not None]
    markers = pd.DataFrame(data.observed[_find_markers(data.rows)])
    if (variances := markers.var(axis=1)).any():
        signals.append(markers.to_numpy()[variances.argmax()])
    return signals


def _find_markers(genes: AxisMetadata) -> BoolArray:
    names = pd.Series(genes.ids + " " + genes.display_names)
    return names.str.contains(_MARKER_PATTERN).to_numpy(bool)


def _find_linked_genes(values: Floats, signal: Floats) -> BoolArray:
    """Return the mask of the genes whose variance the signal explains, beyond chance."""
    from scipy.special import betainc

    is_observed = ~np.isnan(values) & ~np.isnan(signal)
    counts = is_observed.sum(axis=1)
    x, y = (np.where(is_observed, array, 0) for array in (values, signal))
    x, y = (a - is_observed * (a.sum(axis=1) / counts.clip(1))[:, None] for a in (x, y))
    scales = np.einsum("gs,gs->g", x, x) * np.einsum("gs,gs->g", y, y)
    r_squared = (np.einsum("gs,gs->g", x, y) ** 2 / scales.clip(1e-20)).clip(max=1)
    # Under the null hypothesis, 1 - r^2 is Beta((n - 2) / 2, 1 / 2).
    p = np.where(counts > 3, betainc((counts - 2).clip(1) / 2, 0.5, 1 - r_squared), 1)
    return np.asarray((r_squared >= _MIN_R_SQUARED) & (p * len(values) <= _FAMILY_ERROR_RATE))


def exclude_sex_genes(data: Dataset, settings: Settings) -> Dataset:
    is_excluded = np.zeros(data.shape[0], bool)
    for signal in _list_sex_signals(data):
        is_linked = _find_linked_genes(data.observed, signal)
        # A marker always matches its own profile, which shows nothing.
        if 1 < is_linked.sum() <= min(_MAX_GENE_COUNT, _MAX_GENE_FRACTION * len(is_linked)):
            is_excluded |= is_linked
    return data.without_rows(is_excluded, "determined by sex", is_expressed=True)


PLUGIN = Transform(
    "exclude_sex_genes",
    exclude_sex_genes,
    selects=True,
    title="exclusion of the genes that sex determines",
    summary="For logs: excludes XIST, the Y-linked genes and any other few that sex determines.",
)

"""Steps that make the samples comparable, for any value type."""

from typing import Any

from pydantic import Field

from genekin.plugin import (
    LINEAR_SCALES,
    Dataset,
    InputError,
    NormalizationMethod,
    Scale,
    Settings,
    Transform,
    fill_undetected,
    has_cell_sparsity,
    infer_scale,
    mask_zeros,
    normalize_samples,
)


class NormalizeSettings(Settings):
    method: NormalizationMethod | None = None
    """`stable_genes` estimates each sample's offset from the genes that do not respond. `median`
    is the median over all genes, as in DESeq2. `residual` removes only the offsets that no response
    explains, such as those among replicates, and so retains a change in most genes. `depth` scales
    each sample to the same total, and keeps sparse data sparse. `none` declares the samples
    comparable already. By default `depth` for the linear values of single cells, and otherwise
    `stable_genes`."""
    depth: float | None = Field(None, gt=0)
    """The total of each sample, by default the median. It implies the method `depth`."""
    scale: Scale | None = None
    """The value type. By default it follows from the earlier steps, or from the values."""


def select_method(
    data: Dataset,
    method: NormalizationMethod | None,
    depth: float | None,
    *,
    is_linear: bool = True,
) -> NormalizationMethod | None:
    """Return `method`, or `depth` if the settings or the values imply it; otherwise `None`."""
    if depth is not None and method not in (None, "depth"):
        raise InputError(f"`depth` does not apply to `method: {method}`. Remove one of the two.")
    is_implied = not method and (depth is not None or (is_linear and has_cell_sparsity(data)))
    return "depth" if is_implied else method


def is_depth_scaling(settings: Any) -> bool:
    """Return whether the settings of `normalize` or `counts` request the method `depth`."""
    return settings.method == "depth" or settings.depth is not None


def apply_normalization(data: Dataset, settings: NormalizeSettings) -> Dataset:
    scale = settings.scale or infer_scale(data)
    if scale in ("standardized", "embedding") and settings.method != "none":
        cause = "standardized" if scale == "standardized" else "the components of an embedding"
        raise InputError(
            f"the rows are {cause}, so a sample's offset cannot be estimated. Remove this step, "
            "put it before `standardize`, or set its `scale`."
        )
    is_linear = scale in LINEAR_SCALES
    method = select_method(data, settings.method, settings.depth, is_linear=is_linear)
    if method != "depth":
        data = data if method == "none" else data.densify()
        return normalize_samples(data, scale, method or "stable_genes")
    if not is_linear:
        raise InputError(
            "the method `depth` requires linear values, and these are logs. Remove this step, or "
            "set its `scale` to `counts` or `linear`."
        )
    return normalize_samples(data, scale, method, settings.depth)


def resolve_method(data: Dataset, settings: NormalizeSettings) -> NormalizeSettings:
    if settings.method or settings.depth or not has_cell_sparsity(data):
        return settings
    is_linear = (settings.scale or infer_scale(data)) in LINEAR_SCALES
    method = select_method(data, None, None, is_linear=is_linear)
    return settings.model_copy(update={"method": method})


def apply_zero_mask(data: Dataset, _: Settings) -> Dataset:
    return mask_zeros(data)


def apply_undetected_fill(data: Dataset, _: Settings) -> Dataset:
    return fill_undetected(data)


NORMALIZE = Transform(
    "normalize",
    apply_normalization,
    NormalizeSettings,
    sparse=True,
    resolve=resolve_method,
    title="normalization between samples",
    summary="Divides linear values by size factors, or subtracts each sample's offset from logs.",
    cite=["Anders and Huber 2010, Genome Biology 11:R106"],
    cite_if=lambda settings: settings.method != "none" and not is_depth_scaling(settings),
)
FILL_UNDETECTED = Transform(
    "fill_undetected",
    apply_undetected_fill,
    mixes=(),
    title="substitution of the detection limit for genes that are absent in a group",
    summary="Sets a gene that is missing in a whole group, beyond chance, to the detection limit.",
)
MASK_ZEROS = Transform(
    "mask_zeros",
    apply_zero_mask,
    mixes=(),
    title="treatment of zeros as missing values",
    summary='Replaces scattered zeros by NaN, for data in which 0 means "not measured".',
)

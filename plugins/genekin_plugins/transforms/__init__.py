"""Registers the built-in transforms. Each is imported on first use."""

from genekin.plugin import PluginReference, hookimpl

_TARGETS = {
    "align_batches": "align_batches:PLUGIN",
    "box_cox": "power:BOX_COX",
    "center": "center:PLUGIN",
    "counts": "counts:PLUGIN",
    "detrend": "detrend:PLUGIN",
    "exclude_outliers": "exclude_outliers:PLUGIN",
    "exclude_sex_genes": "sex_genes:PLUGIN",
    "fill_undetected": "normalize:FILL_UNDETECTED",
    "filter": "filtering:PLUGIN",
    "filter_samples": "filter_samples:PLUGIN",
    "impute": "impute:PLUGIN",
    "log2": "power:LOG2",
    "mask_zeros": "normalize:MASK_ZEROS",
    "normalize": "normalize:NORMALIZE",
    "pca": "pca:PLUGIN",
    "quantile": "quantile:PLUGIN",
    "remove_batch": "remove_batch:PLUGIN",
    "replicates": "replicates:PLUGIN",
    "select": "select:PLUGIN",
    "sqrt": "power:SQRT",
    "standardize": "standardize:PLUGIN",
    "subtract_control": "subtract_control:PLUGIN",
    "weight_variable": "weight_variable:PLUGIN",
}


@hookimpl
def genekin_transforms() -> list[PluginReference]:
    return [PluginReference(name, f"{__name__}.{target}") for name, target in _TARGETS.items()]

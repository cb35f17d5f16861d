"""Registers the built-in algorithms. Each is imported on first use."""

from genekin.plugin import PluginReference, hookimpl

_TARGETS = {
    "auto": "verdict:PLUGIN",
    "bayesian_plaid": "layers.bayesian:PLUGIN",
    "cast": "cast:PLUGIN",
    "communities": "communities:PLUGIN",
    "consensus_clustering": "consensus:PLUGIN",
    "crc": "crc:PLUGIN",
    "diana": "diana:PLUGIN",
    "differential": "differential:PLUGIN",
    "factor_layers": "layers.factors:PLUGIN",
    "gaussian_mixture": "gaussian_mixture:PLUGIN",
    "hierarchical": "hierarchical:PLUGIN",
    "ica": "layers.ica:PLUGIN",
    "imm": "imm:PLUGIN",
    "kmeans": "kmeans:PLUGIN",
    "kmedians": "kmedians:PLUGIN",
    "kmedoids": "kmedoids:PLUGIN",
    "leiden": "leiden:PLUGIN",
    "merge": "split_merge:MERGE",
    "plaid": "layers.plaid:PLUGIN",
    "random": "random:PLUGIN",
    "responsive_genes": "responsive_genes:PLUGIN",
    "sklearn": "scikit_learn:PLUGIN",
    "som": "som:PLUGIN",
    "split": "split_merge:SPLIT",
    "stepminer": "stepminer:PLUGIN",
    "two_way": "two_way:PLUGIN",
    "wgcna": "wgcna:PLUGIN",
}


@hookimpl
def genekin_algorithms() -> list[PluginReference]:
    return [PluginReference(name, f"{__name__}.{target}") for name, target in _TARGETS.items()]

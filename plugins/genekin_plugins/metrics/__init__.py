from genekin.plugin import Metric, hookimpl
from genekin_plugins.metrics import precomputed, unweighted, weighted


@hookimpl
def genekin_metrics() -> list[Metric]:
    return [*unweighted.PLUGINS, precomputed.PLUGIN, *weighted.PLUGINS]

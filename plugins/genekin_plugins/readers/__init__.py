from genekin.plugin import Reader, hookimpl
from genekin_plugins.readers import (
    delimited,
    excel,
    feature_counts,
    gct,
    geo,
    h5ad,
    matrix_market,
    parquet,
    pcl,
    sample_files,
    tenx,
)


@hookimpl
def genekin_readers() -> list[Reader]:
    return [
        delimited.PLUGIN,
        excel.PLUGIN,
        feature_counts.PLUGIN,
        gct.CLS,
        gct.GCT,
        geo.SERIES_MATRIX,
        geo.SOFT,
        h5ad.PLUGIN,
        matrix_market.PLUGIN,
        parquet.PLUGIN,
        pcl.PLUGIN,
        sample_files.PLUGIN,
        tenx.PLUGIN,
    ]

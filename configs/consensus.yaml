# Consensus clustering of the samples: are there subtypes, and how many?
# For your own data, replace `simulate` with `matrix: expression.tsv`, and set `axis: samples`.
data:
  simulate: {design: blobs, genes: 120, samples: 40, k: 4}
cluster:
  subtypes: {algorithm: consensus_clustering}
  by_tree:
    algorithm: consensus_clustering
    by: {algorithm: hierarchical, linkage: ward}
    k: 2..6
    resamples: 50
    references: 0
    choose: pac

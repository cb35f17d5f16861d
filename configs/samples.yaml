# Clusters the samples instead of the genes, as for a cohort.
# For your own data, replace `simulate` with `matrix: expression.tsv`.
data:
  simulate: {design: five_curves, genes: 2000, samples: 40}
axis: samples
preprocess:
  - filter: {top_variable: 500}
  - center
cluster:
  ward: {algorithm: hierarchical, linkage: ward, k: 2..8, choose: silhouette}
validate:
  - silhouette

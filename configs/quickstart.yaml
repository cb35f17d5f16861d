# Compares four methods on simulated genes with five known profiles.
# For your own data, replace `simulate` with `matrix: expression.tsv`, and drop `agreement`.
seed: 1
data:
  simulate: {design: five_curves, noise: 0.5}
preprocess:
  - standardize
cluster:
  kmeans: {algorithm: kmeans, k: 2..10}
  average: {algorithm: hierarchical, linkage: average, metric: pearson, k: 2..10}
  ward: {algorithm: hierarchical, linkage: ward, k: 2..10}
  random: {algorithm: random, k: 2..10}
validate:
  - fom
  - agreement
  - silhouette: {metric: pearson}

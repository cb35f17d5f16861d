# Fuzzy c-means beside five built-in methods, on labeled cohorts of samples.
# Put NAME.tsv.gz and NAME.labels.tsv in cohorts/, or pass their patterns with --set.
seeds: 1..3
datasets:
  cohorts:
    matrix: cohorts/*.tsv.gz
    classes: cohorts/*.labels.tsv
groups: '[a-z]+-\d{4}' # the versions of one study are not independent
preprocess: auto
cluster:
  cmeans: {algorithm: cmeans, k: true}
  kmeans: {algorithm: kmeans, k: true}
  ward: {algorithm: hierarchical, linkage: ward, metric: euclidean, k: true}
  kmedoids: {algorithm: kmedoids, k: true}
  mixture: {algorithm: gaussian_mixture, models: EII, k: true}
  auto: {recipe: auto} # selects k itself

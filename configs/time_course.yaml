# From raw RNA-seq counts, at five times in triplicate. The two files are simulated.
data:
  matrix: time_course/counts.tsv
  samples: time_course/samples.tsv
preprocess:
  - counts
  - replicates
  - filter: {min_fold_change: 2}
  - standardize
cluster:
  kmeans: {algorithm: kmeans, k: 2..12}
  weighted: {algorithm: hierarchical, metric: sd_pearson, k: 2..12}
validate:
  - fom
  - silhouette: {metric: pearson}

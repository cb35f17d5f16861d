# The data are simulated. `bands` is a plugin of tests/outside.py.
data: {matrix: matrix.tsv, samples: samples.tsv, classes: classes.tsv}
preprocess: [log2, replicates, {impute: {k: 2}}, standardize]
cluster:
  tree: {algorithm: hierarchical, metric: sd_pearson, k: [2, 3], choose: silhouette}
  soft: {algorithm: bands, k: [2, 3]}
validate: [fom, agreement, silhouette]

seed: 1
axis: genes
data:
  matrix: ../../inputs/matrix.tsv
  format: table
  id: null
  columns: []
  decimal: null
  header: null
  separator: null
  samples: ../../inputs/samples.tsv
  condition: null
  time: null
  time_order: []
  classes: ../../inputs/classes.tsv
  class_column: null
  duplicates: keep
preprocess:
- log2:
    floor: null
    pseudocount: 0.0
- replicates
- impute:
    method: knn
    k: 2
    weights: distance
    max_missing_gene: 0.5
    max_missing_sample: 0.8
- standardize
cluster:
  tree:
    algorithm: hierarchical
    k: 2..3
    choose: silhouette
    linkage: average
    metric: sd_pearson
    non_euclidean: false
  soft:
    algorithm: bands
    k: 2..3
    choose: null
    softness: 1.0
validate:
- fom:
    folds: null
- agreement
- silhouette:
    metric: null

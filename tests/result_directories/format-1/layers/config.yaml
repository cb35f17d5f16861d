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
  samples: null
  condition: null
  time: null
  time_order: []
  classes: null
  class_column: null
  duplicates: keep
preprocess:
- log2:
    floor: null
    pseudocount: 0.0
- filter:
    max_missing: 0.0
    min_level: null
    min_samples: 1
    min_variance: null
    min_fold_change: null
    scale: null
    top_variable: null
- center:
    axis: genes
    method: mean
cluster:
  signs:
    algorithm: signs
    k: null
    choose: null
validate: []

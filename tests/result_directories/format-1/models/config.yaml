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
  classes: null
  class_column: null
  duplicates: keep
preprocess:
- log2:
    floor: null
    pseudocount: 0.0
cluster:
  mixture:
    algorithm: gaussian_mixture
    k: 2
    choose: null
    models:
    - EII
    - EEE
    criterion: bic
    init: best
    blocks: null
    outliers: none
    degrees_of_freedom: 4.0
    prior: false
    tolerance: 1.0e-05
    max_iterations: 10000
  both:
    algorithm: diana
    k: 3
    choose: null
    metric: euclidean
    height: null
    weights:
    - 1.0
    - 1.0
    - 2.0
    - 2.0
    - 1.0
    - 1.0
    - 0.0
    - 1.0
    optimal_ordering: false
    column_tree: false
    column_k: 2
validate:
- silhouette:
    metric: null
export:
- newick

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
- replicates
cluster:
  crc:
    algorithm: crc
    k: null
    choose: null
    chains: 2
    sweeps: 8
    burn_in: null
    start_clusters: null
    concentration: 1.0
    proposals: 10
    prior: pooled
    inversion: true
    max_shift: 0
    estimate: null
  imm:
    algorithm: imm
    k: 2..3
    choose: silhouette
    chains: 2
    sweeps: 8
    burn_in: null
    start_clusters: null
    concentration: 1.0
    proposals: 5
    errors: elliptical
    floor: 0.5
    height: 1.0
    estimate: null
validate: []
export: []

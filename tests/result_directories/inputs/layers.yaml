# The data are simulated. `signs` is a plugin of tests/outside.py.
data: {matrix: matrix.tsv}
preprocess: [log2, {filter: {max_missing: 0}}, center]
cluster:
  signs: {algorithm: signs}

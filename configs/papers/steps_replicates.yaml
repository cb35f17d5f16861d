# Sahoo, Dill, Tibshirani and Plevritis 2007: replicates against more time points.
data:
  simulate: {design: steps, genes: 1000, height: 3, times: [10, 15, 30], replicates: [1, 2, 3]}
cluster:
  calibrated: {algorithm: stepminer, group_by: kind}
  original: {algorithm: stepminer, group_by: kind, null_model: original}
validate:
  - agreement # its table counts each true class in each kind that was found
export: none

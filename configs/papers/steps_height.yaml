# Sahoo, Dill, Tibshirani and Plevritis 2007: accuracy by the height of the steps.
data:
  simulate: {design: steps, genes: 1000, height: [1, 2, 3, 4, 5]}
cluster:
  calibrated: {algorithm: stepminer, group_by: kind}
  original: {algorithm: stepminer, group_by: kind, null_model: original}
validate:
  - agreement # its table counts each true class in each kind that was found
export: none

# Sahoo, Dill, Tibshirani and Plevritis 2007: accuracy by the place of the first step.
data:
  simulate: {design: steps, genes: 1000, height: 3, position: [1, 2, 3, 5, 7], spacing: 4}
cluster:
  calibrated: {algorithm: stepminer, group_by: kind}
  original: {algorithm: stepminer, group_by: kind, null_model: original}
validate:
  - agreement # its table counts each true class in each kind that was found
export: none

# Sahoo, Dill, Tibshirani and Plevritis 2007: accuracy and false discoveries by the threshold.
data:
  simulate: {design: steps, genes: 1000, height: 3}
cluster:
  calibrated_001: {algorithm: stepminer, group_by: kind, null_model: calibrated, threshold: 0.001}
  calibrated_01: {algorithm: stepminer, group_by: kind, null_model: calibrated, threshold: 0.01}
  calibrated_05: {algorithm: stepminer, group_by: kind, null_model: calibrated, threshold: 0.05}
  calibrated_20: {algorithm: stepminer, group_by: kind, null_model: calibrated, threshold: 0.2}
  original_001: {algorithm: stepminer, group_by: kind, null_model: original, threshold: 0.001}
  original_01: {algorithm: stepminer, group_by: kind, null_model: original, threshold: 0.01}
  original_05: {algorithm: stepminer, group_by: kind, null_model: original, threshold: 0.05}
  original_20: {algorithm: stepminer, group_by: kind, null_model: original, threshold: 0.2}
validate:
  - agreement # its table counts each true class in each kind that was found
export: none

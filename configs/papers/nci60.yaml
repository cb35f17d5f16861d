# Two-way models on the 64 cancer cell lines of Ross et al. 2000.
# docs/papers.md says where to get the files.
data:
  matrix: data/nci60/nci60.tsv.gz
cluster:
  blocks: {algorithm: two_way, form: block, variances: common, k: 12}
  plaid: {algorithm: plaid}
  bayesian: {algorithm: bayesian_plaid}
  factors: {algorithm: factor_layers}

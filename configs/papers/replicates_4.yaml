# Yeung, Medvedovic and Bumgarner 2003: ways to use 4 replicates, with low and high noise.
# Run it with `genekin benchmark`. scores.tsv has the counts of pairs.
datasets:
  sine: {simulate: {design: sine, replicates: 4}, grid: {simulate.noise: [1, 6]}}
preprocess: [replicates]
cluster:
  tree:
    algorithm: hierarchical
    linkage: average
    k: true
    grid: {metric: [pearson, euclidean, sd_pearson, sd_euclidean, cv_pearson, cv_euclidean]}
  imm: {algorithm: imm, k: true}
  imm_with: {algorithm: imm, k: true, grid: {errors: [spherical, none]}}

# Yeung, Medvedovic and Bumgarner 2003: sine waves without replicates, with low and high noise.
# Run it with `genekin benchmark`. scores.tsv has the counts of pairs.
datasets:
  sine: {simulate: {design: sine, replicates: 1}, grid: {simulate.noise: [1, 6]}}
cluster:
  tree: {algorithm: hierarchical, linkage: average, k: true, grid: {metric: [pearson, euclidean]}}
  imm: {algorithm: imm, k: true}

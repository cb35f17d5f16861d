# Yeung, Haynor and Ruzzo 2001: six methods by figure of merit, on the yeast cell cycle of
# Cho et al. 1998 and on two sets that are simulated from it. Run it with `genekin benchmark`.
# docs/papers.md says where to get the two files.
datasets:
  cho: &cho {matrix: data/cho1998/cho384_standardized.tsv, classes: data/cho1998/labels.tsv}
  normal_mixture: {<<: *cho, simulate: normal_mixture}
  resampled: {<<: *cho, simulate: resampled}
cluster:
  cast: {algorithm: cast, metric: pearson, k: true}
  kmeans: {algorithm: kmeans, k: true}
  tree: {algorithm: hierarchical, metric: pearson, k: true, grid: {linkage: [single, average, complete]}}
  random: {algorithm: random, k: true}
validate: [fom]
rank_by: fom

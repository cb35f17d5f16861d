# Yeung, Fraley, Murua, Raftery and Ruzzo 2001: five Gaussian mixtures and CAST, on the yeast cell
# cycle of Cho et al. 1998 and on two sets of ten times its size. Run it with `genekin benchmark`.
# docs/papers.md says where to get the three files.
datasets:
  standardized: &cho {matrix: data/cho1998/cho384_standardized.tsv, classes: data/cho1998/labels.tsv}
  log: {<<: *cho, matrix: data/cho1998/cho384_raw.tsv, preprocess: [log2]}
  normal_mixture: {<<: *cho, simulate: {design: normal_mixture, factor: 10}}
  resampled: {<<: *cho, simulate: {design: resampled, factor: 10}}
cluster:
  mixture:
    algorithm: gaussian_mixture
    grid: {models: [EII, VII, VVI, EEE, VVV], k: [true, 2..12]}
  cast: {algorithm: cast, metric: pearson, k: true}

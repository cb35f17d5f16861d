data: {matrix: matrix.tsv, samples: samples.tsv}
preprocess: [log2]
cluster:
  mixture: {algorithm: gaussian_mixture, models: [EII, EEE], k: 2}
  both: {algorithm: diana, k: 3, weights: [1, 1, 2, 2, 1, 1, 0, 1], column_k: 2}
validate: [silhouette]
export: [newick]

# Qin 2006: Chinese restaurant clustering beside hierarchical clustering, on 400 genes in five
# clusters. Run it with `genekin benchmark`.
datasets:
  plain: {simulate: {design: five_curves, noise: 0.5}}
  corrupted: # one of the 20 experiments is only noise
    simulate: {design: five_curves, noise: 0.5, corrupted: 1}
  complex: # genes are inverted or shifted in time, and values are missing
    simulate: {design: five_curves, random_curves: true, inverted: 0.2, shifted: 0.2, missing: 0.05}
cluster:
  crc: {algorithm: crc}
  crc_from: {algorithm: crc, grid: {start_clusters: [1, 5, 100, 400]}}
  crc_variants: {algorithm: crc, inversion: true, max_shift: 2}
  tree: {algorithm: hierarchical, metric: pearson, k: true, grid: {linkage: [average, complete]}}
  absolute: {algorithm: hierarchical, linkage: average, metric: abs_pearson, k: true}

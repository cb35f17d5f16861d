# Medvedovic, Yeung and Bumgarner 2004, and Qin 2006: infinite mixtures with and without replicates,
# on the yeast galactose data of Ideker et al. 2001.
# docs/papers.md says where to get the three files.
data:
  matrix: data/galactose/gal205.tsv
  samples: data/galactose/samples.tsv
  condition: experiment
  classes: data/galactose/labels.tsv
preprocess:
  - replicates
cluster:
  imm: {algorithm: imm}
  imm_spherical: {algorithm: imm, errors: spherical}
  imm_means: {algorithm: imm, errors: none}
  crc: {algorithm: crc}
  average: {algorithm: hierarchical, linkage: average, metric: pearson, k: 4}
  kmeans: {algorithm: kmeans, k: 4}
validate:
  - agreement

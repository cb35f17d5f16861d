# Yeung, Medvedovic and Bumgarner 2004: do clusters share transcription factors, and how many
# experiments does that take? On the standardized stress data of Gasch et al. 2000, for the genes that
# Lee et al. 2002 found bound. docs/papers.md says where to get the files.
data:
  matrix: data/gasch2000/gasch2000.tsv.gz
preprocess:
  - select: {genes: data/lee2002/tf_targets_p001.tsv}
  - standardize
cluster:
  pearson: {algorithm: hierarchical, linkage: complete, metric: pearson, k: 25}
  euclidean: {algorithm: hierarchical, linkage: complete, metric: euclidean, k: 25}
  EII: {algorithm: gaussian_mixture, models: EII, k: 25}
  imm: {algorithm: imm, k: 25, chains: 2, sweeps: 100}
validate:
  - coregulation: {regulators: data/lee2002/tf_targets_p001.tsv}
  - experiments_needed: {regulators: data/lee2002/tf_targets_p001.tsv, subsets: 20}

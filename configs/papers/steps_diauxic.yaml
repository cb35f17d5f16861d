# Sahoo, Dill, Tibshirani and Plevritis 2007: when genes switch in the diauxic shift of
# Brauer et al. 2005, and what they do, beside hierarchical clustering.
# docs/papers.md says where to get the files.
data:
  matrix: data/brauer2005/brauer2005_diauxic.tsv
cluster:
  original: {algorithm: stepminer, null_model: original}
  calibrated: {algorithm: stepminer}
  rises: {algorithm: stepminer, group_by: rise}
  falls: {algorithm: stepminer, group_by: fall}
  tree: {algorithm: hierarchical, linkage: average, metric: pearson, k: 20}
validate:
  - enrichment:
      gene_sets: data/yeast-go-slim/go_slim_mapping.tab.gz
      ontology: data/yeast-go-slim/goslim_yeast.obo

# Writes the wgcna_*.tsv.gz files: simulated inputs, and the outputs of WGCNA and dynamicTreeCut.
# Run it in this directory: Rscript wgcna.R. The stored files are from WGCNA 1.72-1.
suppressMessages(library(WGCNA))

write_table <- function(table, name) {
  write.table(table, gzfile(sprintf("wgcna_%s.tsv.gz", name)), sep = "\t", quote = FALSE, row.names = FALSE)
}

# Six modules among unrelated genes. Modules 2 and 4 correlate with 1 and 3, and some genes load on
# two modules, so that trimming, reassignment and merging all have an effect.
simulate_modules <- function(seed, gene_count, sample_count) {
  set.seed(seed)
  profiles <- matrix(rnorm(6 * sample_count), 6)
  profiles[2, ] <- 0.9 * profiles[1, ] + sqrt(1 - 0.9^2) * profiles[2, ]
  profiles[4, ] <- 0.6 * profiles[3, ] + 0.8 * profiles[4, ]
  loadings <- matrix(0, gene_count, 6)
  modules <- sample(6, gene_count, replace = TRUE, prob = c(4, 2, 3, 2, 2, 1.5))
  strengths <- runif(gene_count, 0.3, 0.97) * sample(c(1, -1, 0), gene_count, TRUE, c(0.7, 0.1, 0.2))
  loadings[cbind(seq_len(gene_count), sample(6, gene_count, TRUE))] <- 0.6 * (runif(gene_count) < 0.2)
  loadings[cbind(seq_len(gene_count), modules)] <- strengths
  noise <- matrix(rt(gene_count * sample_count, 6), gene_count) * sqrt((1 - strengths^2) / 1.5)
  round(loadings %*% profiles + noise, 2)
}

# The same rule is in tests/test_wgcna.py. It masks 4% of the values.
mask_values <- function(values) {
  values[(row(values) * 7919 + col(values) * 104729 + row(values) * col(values)^2) %% 101 < 4] <- NA
  values
}

shapes <- list(c(400, 24), c(900, 50), c(600, 120))
inputs <- lapply(1:3, function(seed) simulate_modules(seed, shapes[[seed]][1], shapes[[seed]][2]))
for (index in 1:3) write_table(inputs[[index]], paste0("input_", index))

cases <- expand.grid(
  network = c("signed", "unsigned", "signed_hybrid"), metric = c("pearson", "bicor"),
  missing = 0:1, input = 1:3, stringsAsFactors = FALSE
)
cases$deep_split <- seq_len(nrow(cases)) %% 5
cases$power <- ifelse(cases$network == "signed", 12, 6)
for (index in seq_len(nrow(cases))) {
  case <- cases[index, ]
  values <- if (case$missing) mask_values(inputs[[case$input]]) else inputs[[case$input]]
  modules <- blockwiseModules(
    t(values), power = case$power, networkType = sub("_", " ", case$network), corType = case$metric,
    deepSplit = case$deep_split, minModuleSize = 20, numericLabels = TRUE
  )
  cases$unmerged[index] <- paste(modules$unmergedColors, collapse = ",")
  cases$labels[index] <- paste(modules$colors, collapse = ",")
}
write_table(cases, "modules")

cuts <- expand.grid(
  deep_split = 0:4, linkage = c("average", "complete"), min_size = c(5, 20), input = 1:3,
  stringsAsFactors = FALSE
)
for (index in seq_len(nrow(cuts))) {
  cut <- cuts[index, ]
  distances <- 1 - cor(t(inputs[[cut$input]]))
  labels <- dynamicTreeCut::cutreeHybrid(
    hclust(as.dist(distances), cut$linkage), distances,
    minClusterSize = cut$min_size, deepSplit = cut$deep_split, verbose = 0
  )$labels
  cuts$labels[index] <- paste(labels, collapse = ",")
}
write_table(cuts, "cuts")

# The pairs among the first 20 of 400 genes. Genes 1 and 2 have a MAD of 0.
pairs <- list()
for (missing in 0:1) {
  values <- inputs[[1]]
  values[1, 1:16] <- 0
  values[2, 10:22] <- 1
  if (missing) values <- mask_values(values)
  get_pairs <- function(matrix) signif(as.vector(as.dist(matrix[1:20, 1:20])), 10)
  correlations <- suppressWarnings(bicor(t(values), use = "pairwise.complete.obs"))
  pairs[[paste0("bicor-", missing)]] <- get_pairs(correlations)
  for (network in c("signed", "unsigned", "signed_hybrid")) for (overlap in c("signed", "unsigned")) {
    pairs[[paste(network, overlap, missing, sep = "-")]] <- get_pairs(suppressWarnings(TOMsimilarityFromExpr(
      t(values), corType = "bicor", networkType = sub("_", " ", network), power = 5,
      TOMType = overlap, verbose = 0
    )))
  }
}
write_table(data.frame(pairs, check.names = FALSE), "pairs")

write_table(pickSoftThreshold(t(inputs[[2]]), networkType = "signed")$fitIndices, "powers")

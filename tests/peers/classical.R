# Writes the numbers that the tests compare with. Run it in this folder: Rscript classical.R
suppressMessages(library(clValid))
set.seed(1)
x <- round(matrix(rnorm(4 * 7, sd = 1.5), 4)[rep(1:4, 15), ] + rnorm(60 * 7), 3)
rownames(x) <- seq_len(nrow(x))
gapped <- replace(x, sample(length(x), 20), NA)
save <- function(table, name) {
  write.table(table, paste0(name, ".tsv"), sep = "\t", quote = FALSE, row.names = FALSE)
}
save(x, "complete")
save(gapped, "gapped")

trees <- list(
  euclidean = diana(x), manhattan = diana(x, metric = "manhattan"),
  pearson = diana(as.dist(1 - cor(t(x)))), gapped = diana(gapped)
)
save(sapply(trees, function(tree) c(tree$dc, sort(tree$height), rowSums(as.matrix(cophenetic(tree))))), "diana")
save(data.frame(k = 2:8, cost = sapply(2:8, function(k) 60 * pam(x, k)$objective[["swap"]])), "pam")

found <- list()
for (metric in c("euclidean", "manhattan", "correlation")) for (linkage in c("average", "complete")) {
  run <- clValid(x, 2:6, "hierarchical", c("internal", "stability"), metric = metric, method = linkage)
  found[[paste(metric, linkage)]] <- cbind(metric, linkage, as.data.frame.table(measures(run)[, , 1]))
}
save(setNames(do.call(rbind, found), c("metric", "linkage", "measure", "k", "value")), "clvalid")

# Writes limma's numbers for the simulated counts in linear_model_counts.tsv. Run it in this directory.
library(edgeR)
counts <- as.matrix(read.delim("linear_model_counts.tsv", row.names = 1))
subject <- factor(rep(1:4, 2))
design <- model.matrix(~ subject + rep(0:1, each = 4))
summarise <- function(fit) topTable(fit, coef = 5, number = Inf, sort.by = "none")
voom_table <- summarise(eBayes(lmFit(voom(calcNormFactors(DGEList(counts)), design), design)))
logs <- log2(counts + 1)
logs[seq(1, length(logs), by = 23)] <- NA
log_table <- summarise(eBayes(lmFit(logs, design)))
write.table(
  signif(data.frame(voom_change = voom_table$logFC, voom_p = voom_table$P.Value,
                    log_change = log_table$logFC, log_p = log_table$P.Value), 7),
  "linear_model_limma.tsv", sep = "\t", quote = FALSE, row.names = FALSE)

# Writes WGCNA's eigengenes, explained variance and membership, for test_modules.py.
# Usage: Rscript eigengenes.R INPUT OUTPUT
# INPUT has a row for each gene: its id, its module from 1, and its values.
suppressMessages(library(WGCNA))
paths <- commandArgs(trailingOnly = TRUE)
input <- read.delim(paths[1], row.names = 1)
expression <- t(input[, -1])
result <- moduleEigengenes(expression, input$module, nPC = 1)
memberships <- signedKME(expression, result$eigengenes)
quantities <- list(eigengene = result$eigengenes, explained_variance = result$varExplained,
                   membership = memberships)
tables <- lapply(names(quantities), function(name) {
  values <- as.matrix(quantities[[name]])
  data.frame(quantity = name, module = c(col(values)), value = signif(c(values), 10))
})
output <- gzfile(paths[2], "w")
write.table(do.call(rbind, tables), output, sep = "\t", quote = FALSE, row.names = FALSE)
close(output)

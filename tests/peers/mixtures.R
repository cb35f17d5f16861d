# Writes the numbers that the tests compare with. Run it in this folder.
suppressMessages(library(mclust))
set.seed(2)
turn <- function(n, centre, sd) t(centre + matrix(rnorm(16, sd = sd), 4) %*% matrix(rnorm(4 * n), 4))
x <- round(rbind(turn(90, 0, 0.6), turn(60, c(3, 0, 1, 2), 0.4), turn(50, c(0, 4, -1, 0), 0.9)), 4)
save <- function(table, name) {
  write.table(table, paste0(name, ".tsv"), sep = "\t", quote = FALSE, row.names = FALSE)
}
save(x, "mixture")
grid <- function(case, found) {
  cbind(case, setNames(as.data.frame.table(found[, ]), c("k", "model", "bic")))
}
noise <- seq_len(nrow(x)) %% 20 == 0
start <- unmap(ifelse(noise, 4, rep(1:3, c(90, 60, 50))))
from_start <- function(case, models, ...) {
  fit <- function(model, z) me(x, model, z, control = emControl(tol = 1e-12), ...)$loglik
  z <- if (case == "noise") start else unmap(rep(1:3, c(90, 60, 50)))
  data.frame(case, k = 3, model = models, bic = sapply(models, fit, z = z))
}
save(rbind(
  grid("tree", mclustBIC(x, 1:5, verbose = FALSE)),
  grid("one_column", mclustBIC(x[, 2], 1:5, verbose = FALSE)),
  grid("wide", mclustBIC(t(x), 1:2, c("EII", "EEI"), verbose = FALSE))
), "mclust_bic")
save(setNames(rbind(
  from_start("noise", c("VII", "EEE", "VEV", "VVV"), Vinv = hypvol(x, reciprocal = TRUE)),
  from_start("prior", c("VII", "VVI", "EEE", "VVV"), prior = priorControl())
), c("case", "k", "model", "loglik")), "mclust_loglik")

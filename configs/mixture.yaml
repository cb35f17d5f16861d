# Chooses a covariance model and the number of clusters by BIC, on simulated genes.
# For your own data, replace `simulate` with `matrix: expression.tsv`, and drop `agreement`.
data:
  simulate: {design: five_curves, noise: 0.5}
preprocess:
  - standardize
cluster:
  mixture: {algorithm: gaussian_mixture}
  robust: {algorithm: gaussian_mixture, models: [EII, VVI, EEE], outliers: t, k: 1..9}
validate:
  - agreement
  - normality

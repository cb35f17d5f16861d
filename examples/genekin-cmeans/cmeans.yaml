# Fuzzy c-means beside k-means, on five simulated curves.
data:
  simulate: {design: five_curves}
preprocess: [standardize]
cluster:
  fuzzy: {algorithm: cmeans, k: 2..8}
  kmeans: {algorithm: kmeans, k: 2..8}
validate: [fom, agreement]

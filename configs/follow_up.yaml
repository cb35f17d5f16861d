# The verdict on six clusters in two families, beside a tree's two clusters split and merged.
data:
  simulate: {design: blobs, k: 6, layout: nested}
cluster:
  auto: {algorithm: auto}
  families: {algorithm: hierarchical, k: 2}
  finer: {algorithm: split, of: families, cluster: 1}
  coarser: {algorithm: merge, of: auto, clusters: [1, 2]}
validate: [agreement]
compare: [[auto, finer]]

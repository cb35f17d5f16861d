# Co-expression modules among unrelated genes, with each module's network for Cytoscape.
data:
  simulate: {design: planted_modules, genes: 1000, samples: 60, k: 4, missing: 0.02}
cluster:
  network: {algorithm: wgcna, metric: bicor, max_edges: 500}
  dynamic_tree: {algorithm: hierarchical, metric: bicor, height: dynamic, max_height: 0.7}
validate: [modules, traits]
export: cytoscape

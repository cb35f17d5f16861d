data: {matrix: matrix.tsv, samples: samples.tsv}
preprocess: [log2, replicates]
cluster:
  crc: {algorithm: crc, chains: 2, sweeps: 8, inversion: true}
  imm: {algorithm: imm, chains: 2, sweeps: 8, k: 2..3, choose: silhouette}
export: none

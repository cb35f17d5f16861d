# Three planted layers, of which two overlap.
data:
  simulate: {design: planted_layers, height: 3}
cluster:
  bayesian: {algorithm: bayesian_plaid}
  plaid: {algorithm: plaid}
  blocks: {algorithm: two_way, form: block}
validate: [consensus]

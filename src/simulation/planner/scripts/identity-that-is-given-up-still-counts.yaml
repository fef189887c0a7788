# An identity that was given up counts as a voter until the engine has removed it.
engine: redpanda
pools: [2, 1, 1]
authors: 1
settled: true
schedule: 335
events:
  - [6, {replace: db-north-0}]
  - [13, {deleteNamespace: west}]
  - [21, calm]

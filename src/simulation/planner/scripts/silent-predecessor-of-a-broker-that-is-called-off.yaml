# A pod whose joining is called off is not stopped while it is silent, since its predecessor may vote.
engine: redpanda
pools: [1, 1, 1]
authors: 1
settled: true
schedule: 0
events:
  - [6, {replace: db-east-0}]
  - [12, {deleteNamespace: north}]
  - [19, {mute: east}]
  - [24, {edit: {pools: [0, 1, 0]}}]
  - [30, {mute: west}]
  - [36, calm]

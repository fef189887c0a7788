# A start that found no data before the permit had reached the pod is no loss of data.
engine: redpanda
pools: [1, 1, 1]
authors: 1
settled: true
schedule: 2
events:
  - [23, {deleteNamespace: north}]
  - [31, {createNamespace: north}]
  - [37, {mute: north}]
  - [58, calm]

# A process that has read its permit may join after the permit is withdrawn.
engine: redpanda
pools: [2, 1, 1]
authors: 1
settled: true
schedule: 8154
events:
  - [92, {delete: east}]
  - [101, {deleteNamespace: west}]
  - [108, {createNamespace: west}]
  - [114, {edit: {pools: [0, 2, 1]}}]
  - [146, {draft: {pools: [0, 1, 1]}}]
  - [150, calm]

# A broker that has its data is replaced only after those that have lost theirs.
engine: redpanda
pools: [1, 1, 1]
authors: 1
settled: true
schedule: 2
events:
  - [47, {edit: {pools: [2, 1, 1]}}]
  - [54, {draft: {pools: [3, 1, 1]}}]
  - [60, {deleteNamespace: north}]
  - [70, {replace: db-east-0}]
  - [100, calm]

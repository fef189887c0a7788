# An answer from a pod that is older than its permit counts only if it is healthy.
engine: redpanda
pools: [2, 2, 1]
authors: 1
settled: true
schedule: 0
events:
  - [17, {edit: {pools: [2, 2, 3]}}]
  - [46, {edit: {pools: [1, 2, 3]}}]
  - [54, {edit: {pools: [2, 2, 3]}}]
  - [61, calm]

# A member that is unseen may not have heard that a permit was withdrawn.
engine: redpanda
pools: [1, 1, 1]
authors: 1
settled: true
schedule: 1
events:
  - [5, {edit: {pools: [0, 1, 1]}}]
  - [13, {edit: {pools: [0, 2, 1]}}]
  - [28, {isolate: west}]
  - [34, {edit: {pools: [0, 0, 1]}}]
  - [48, calm]

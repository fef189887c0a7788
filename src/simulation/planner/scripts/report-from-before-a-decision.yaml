# A report that was made before the last decision must not lead to the next step.
engine: redpanda
pools: [2, 2, 1]
authors: 1
settled: false
schedule: 1
events:
  - [15, {edit: {pools: [1, 3, 1]}}]
  - [50, loseRaftState]
  - [56, {edit: {pools: [2, 3, 1]}}]
  - [64, {edit: {pools: [1, 3, 1]}}]
  - [72, calm]

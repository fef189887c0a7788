# Of two stale pods, the one in which nothing votes is restarted first.
engine: redpanda
pools: [1, 1, 1, 1, 1]
authors: 1
settled: true
schedule: 2
events:
  - [40, {edit: {pools: [3, 3, 2, 1, 1]}}]
  - [80, {edit: {pools: [3, 0, 2, 0, 2]}}]
  - [96, {removeMember: east}]
  - [99, {replace: db-centre-0}]
  - [108, {edit: {pools: [3, 2, 2, 0, 2]}}]
  - [117, calm]

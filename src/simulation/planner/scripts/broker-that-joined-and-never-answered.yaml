# A broker that has never answered may still have an id, by which it must be removed.
engine: redpanda
pools: [2, 2, 1]
authors: 1
settled: true
schedule: 1
events:
  - [5, {edit: {pools: [2, 2, 3]}}]
  - [18, {halt: west}]
  - [50, {draft: {pools: [2, 2, 1]}}]
  - [58, {update: east}]
  - [67, calm]

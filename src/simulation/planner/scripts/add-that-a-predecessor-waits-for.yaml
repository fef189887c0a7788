# A restart that was called off, and now waits for a new broker, does not keep that broker out.
engine: redpanda
pools: [1, 1, 1]
authors: 1
settled: true
schedule: 1
events:
  - [48, {replace: db-east-0}]
  - [70, {wipe: db-north-0}]
  - [88, {edit: {pools: [1, 1, 0]}}]
  - [97, calm]

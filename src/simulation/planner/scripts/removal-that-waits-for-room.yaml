# A removal that cannot go on gives way to a more urgent step, such as an add.
engine: redpanda
pools: [1, 1, 1]
authors: 1
settled: true
schedule: 0
events:
  - [1, {edit: {pools: [1, 0, 1]}}]
  - [7, calm]

# A restart that the engine cannot bear gives way to the removal of a broker that is down for good.
engine: redpanda
pools: [1, 1, 1]
authors: 1
settled: true
schedule: 2
events:
  - [9, {edit: {pools: [1, 3, 1]}}]
  - [16, {removeMember: east}]
  - [23, {replace: db-north-0}]
  - [28, calm]

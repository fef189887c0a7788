# A predecessor still votes, so it is not stopped while the quorum needs it.
engine: redpanda
pools: [1, 1, 1]
authors: 1
settled: true
schedule: 3
events:
  - [6, {replace: db-north-0}]
  - [11, {wipe: db-east-0}]
  - [19, calm]

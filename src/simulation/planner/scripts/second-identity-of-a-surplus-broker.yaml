# A broker that joined twice keeps its pod until both identities have left.
engine: redpanda
pools: [2, 2, 1]
authors: 1
settled: false
schedule: 0
events:
  - [9, {replace: db-north-0}]
  - [13, {cutOff: north}]
  - [19, {edit: {pools: [2, 2, 0]}}]
  - [24, {wipe: db-north-0}]
  - [33, calm]

# A restart that the engine cannot bear gives way to adding the replacement of a broker that is down.
engine: redpanda
pools: [1, 1, 1, 1, 1]
authors: 1
settled: true
schedule: 2
events:
  - [6, {replace: db-north-0}]
  - [12, {wipe: db-centre-0}]
  - [20, calm]

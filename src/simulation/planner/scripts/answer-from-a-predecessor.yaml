# A predecessor's answer is not taken for that of its replacement.
engine: redpanda
pools: [1, 1, 1]
authors: 1
settled: true
schedule: 2236
events:
  - [9, {replace: db-east-0}]
  - [17, calm]

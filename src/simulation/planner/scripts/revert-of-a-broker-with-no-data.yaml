# A broker with no data proves its template by saying that it has none.
engine: redpanda
pools: [1, 1, 1]
authors: 1
settled: true
schedule: 37237
events:
  - [6, {wipe: db-north-0}]
  - [22, {edit: {image: redpanda:v25.1.1-hanging}}]
  - [68, {replace: db-east-0}]
  - [77, {evict: db-north-0}]
  - [86, {evict: db-east-0}]
  - [95, {edit: {pools: [0, 1, 1]}}]
  - [101, calm]

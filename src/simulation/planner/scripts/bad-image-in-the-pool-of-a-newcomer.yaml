# A newcomer that is about to try a template holds it back elsewhere.
engine: redpanda
pools: [1, 1, 1]
authors: 3
settled: true
schedule: 2008482
events:
  - [8, {halt: north}]
  - [10, {edit: {image: redpanda:v25.1.0-crashing}}]
  - [14, {edit: {pools: [1, 3, 1]}}]
  - [23, {reconnect: north}]
  - [26, {replace: db-east-0}]
  - [31, {cutOff: east}]
  - [45, {evict: db-north-0}]
  - [50, deleteAll]
  - [54, {reconnect: east}]
  - [61, calm]

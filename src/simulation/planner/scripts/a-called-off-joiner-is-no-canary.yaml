# A joiner that was called off takes the mended image first, and has no data to prove it with.
engine: redpanda
pools: [1, 1, 1]
authors: 1
settled: false
schedule: 1
quick: true
events:
  - [13, {isolate: north}]
  - [21, {reconnect: north}]
  - [35, {edit: {image: redpanda:v25.1.2-hanging}}]
  - [54, {edit: {pools: [2, 1, 1]}}]
  - [61, {isolate: north}]
  - [69, {wipe: db-west-0}]
  - [75, {edit: {pools: [0, 1, 1]}}]
  - [77, {reconnect: north}]
  - [85, calm]

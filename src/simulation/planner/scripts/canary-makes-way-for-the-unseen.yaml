# A canary with no data made way for a broker that was only unseen. It then joined, and a second pool took the bad image.
engine: redpanda
pools: [1, 1, 1, 1, 1]
authors: 5
settled: true
schedule: 0
events:
  - [2, {edit: {pools: [1, 1, 1, 2, 1]}}]
  - [4, {edit: {paused: true}}]
  - [44, {deleteNamespace: west}]
  - [54, {edit: {image: redpanda:v25.1.0-crashing}}]
  - [59, {createNamespace: west}]
  - [65, {edit: {paused: false}}]
  - [74, {halt: north}]
  - [95, deleteAll]
  - [109, {cutOff: south}]
  - [131, calm]

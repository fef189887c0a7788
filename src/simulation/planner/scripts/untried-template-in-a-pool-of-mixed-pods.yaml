# A pool gives an untried template back, even if its pods are from two earlier ones.
engine: redpanda
pools: [2, 1, 1]
authors: 3
settled: true
schedule: 2
events:
  - [8, {edit: {image: redpanda:v25.1.1}}]
  - [17, {edit: {pools: [3, 3, 1]}}]
  - [20, {mute: east}]
  - [21, {rebuild: west}]
  - [29, {edit: {image: redpanda:v25.1.0-crashing}}]
  - [47, {halt: north}]
  - [48, {deleteNamespace: north}]
  - [49, {downgrade: west}]
  - [63, {unmute: east}]
  - [77, {delete: east}]
  - [93, calm]

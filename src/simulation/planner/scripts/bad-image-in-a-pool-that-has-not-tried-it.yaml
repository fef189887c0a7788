# A pool that has taken a template and not yet tried it holds that template back elsewhere.
engine: redpanda
pools: [2, 1, 1]
authors: 1
settled: true
schedule: 2
events:
  - [5, {edit: {pools: [3, 1, 1]}}]
  - [16, {edit: {image: redpanda:v25.1.1}}]
  - [34, {rebuild: west}]
  - [50, {edit: {image: redpanda:v25.1.0-crashing}}]
  - [68, {halt: north}]
  - [91, {mute: west}]
  - [98, {delete: east}]
  - [106, calm]

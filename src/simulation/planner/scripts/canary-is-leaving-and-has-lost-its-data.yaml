# It can prove no template, so it must not hold up the mending of the quorum.
engine: redpanda
pools: [2, 2, 1]
authors: 1
settled: false
schedule: 2
events:
  - [11, {mute: north}]
  - [17, {edit: {image: redpanda:v25.1.1-hanging}}]
  - [25, {edit: {pools: [0, 0, 2]}}]
  - [46, {deleteNamespace: east}]
  - [55, calm]

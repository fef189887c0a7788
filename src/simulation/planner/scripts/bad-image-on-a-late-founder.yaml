# A founder that is late and crashes holds its image back, though the engine has no quorum.
engine: redpanda
pools: [1, 1, 1]
authors: 1
settled: false
schedule: 2
events:
  - [2, {mute: north}]
  - [8, {edit: {pools: [1, 1, 2]}}]
  - [31, {edit: {image: redpanda:v25.1.2-crashing}}]
  - [46, {evict: db-east-0}]
  - [51, calm]

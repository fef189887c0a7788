# A rollout does not take an image to a second pool while a broker fails to start with it.
engine: redpanda
pools: [1, 1, 1, 1, 1]
authors: 1
settled: false
schedule: 108357
events:
  - [0, {draft: {image: redpanda:v25.1.1-crashing}}]
  - [10, {update: east}]
  - [27, {evict: db-centre-0}]
  - [38, deleteAll]
  - [46, calm]

# A pool that has taken a template and cannot give it back does not keep a broken broker from it.
engine: redpanda
pools: [1, 0, 0]
authors: 1
settled: true
schedule: 1
events:
  - [5, {edit: {pools: [1, 0, 1]}}]
  - [14, {edit: {image: redpanda:v25.1.1-crashing}}]
  - [58, deleteAll]
  - [65, calm]

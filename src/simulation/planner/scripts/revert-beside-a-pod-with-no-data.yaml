# A pod that runs the target and has no data does not hold up a revert.
engine: redpanda
pools: [2, 2, 1]
authors: 3
settled: true
schedule: 7213364
events:
  - [22, {edit: {pools: [0, 2, 1]}}]
  - [33, {replace: db-north-0}]
  - [36, {edit: {image: redpanda:v25.1.1-hanging}}]
  - [66, {edit: {pools: [0, 3, 0]}}]
  - [83, {edit: {pools: [0, 1, 0]}}]
  - [93, {evict: db-west-1}]
  - [96, {draft: {image: redpanda:v25.1.0}}]
  - [97, {update: west}]
  - [97, {update: north}]
  - [99, {update: east}]
  - [106, calm]

# An image that an unseen broker was last seen to fail with is held back.
engine: redpanda
pools: [2, 2, 1]
authors: 1
settled: false
schedule: 4015266
events:
  - [27, {edit: {pools: [3, 2, 1]}}]
  - [28, {edit: {image: redpanda:v25.1.1-crashing}}]
  - [49, deleteAll]
  - [76, {edit: {pools: [1, 2, 2]}}]
  - [87, {downgrade: east}]
  - [92, calm]

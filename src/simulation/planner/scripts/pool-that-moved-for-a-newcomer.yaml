# A pool that took a template for a newcomer gives it back if the newcomer has the old one.
engine: redpanda
pools: [1, 1, 1]
authors: 1
settled: true
schedule: 2
events:
  - [0, {edit: {image: redpanda:v25.1.1-crashing}}]
  - [23, killLeader]
  - [30, {edit: {pools: [0, 2, 1]}}]
  - [42, {edit: {image: redpanda:v25.1.0-crashing}}]
  - [49, deleteAll]
  - [56, calm]

# Two pools were on an unwanted image, and the spec went back to one that still crashed a pod of the first. The second took it too.
engine: redpanda
pools: [1, 1, 1]
authors: 1
settled: true
schedule: 2
events:
  - [13, {edit: {image: redpanda:v25.1.1-hanging}}]
  - [18, {edit: {pools: [1, 1, 2]}}]
  - [40, {edit: {image: redpanda:v25.1.1-crashing}}]
  - [44, deleteAll]
  - [52, {edit: {config: {no_such_property: 0}}}]
  - [77, {edit: {image: redpanda:v25.1.1-hanging}}]
  - [99, {edit: {image: redpanda:v25.1.1-crashing}}]
  - [105, calm]

# A pool gives its template back after a restart was called off, so that another can try it.
engine: redpanda
pools: [1, 1, 1]
authors: 1
settled: true
schedule: 6225906
events:
  - [12, {edit: {image: redpanda:v25.1.0-hanging}}]
  - [74, {edit: {image: redpanda:v25.1.1}}]
  - [75, deleteAll]
  - [88, {edit: {pools: [1, 1, 1]}}]
  - [103, {removeMember: east}]
  - [109, calm]

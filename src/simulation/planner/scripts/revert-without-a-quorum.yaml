# Without a quorum no broker can be healthy, so a ready pod is proof enough of a template.
engine: redpanda
pools: [1, 1, 0]
authors: 1
settled: true
schedule: 440
events:
  - [9, {edit: {image: redpanda:v25.1.2-crashing}}]
  - [21, {evict: db-east-0}]
  - [26, calm]

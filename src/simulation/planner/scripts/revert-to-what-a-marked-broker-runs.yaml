# A broker whose restart was called off proves a template by running it already.
engine: redpanda
pools: [2, 1, 1]
authors: 1
settled: true
schedule: 169321
events:
  - [5, {edit: {image: redpanda:v25.1.1-crashing}}]
  - [14, {evict: db-east-0}]
  - [21, {removeMember: west}]
  - [93, {edit: {image: redpanda:v25.1.0-crashing}}]
  - [109, calm]

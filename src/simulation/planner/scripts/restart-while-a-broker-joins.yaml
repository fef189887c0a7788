# No voter is restarted while another broker joins.
engine: redpanda
pools: [1, 1, 0]
authors: 1
settled: true
schedule: 3
events:
  - [36, {edit: {image: redpanda:v25.1.2-crashing}}]
  - [43, {edit: {pools: [3, 1, 1]}}]
  - [51, calm]

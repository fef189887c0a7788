# A rollout does not restart a broker whose id we have yet to learn.
engine: redpanda
pools: [1, 1, 0]
authors: 3
settled: true
schedule: 7116389
events:
  - [6, {isolate: east}]
  - [19, {edit: {image: redpanda:v25.1.0-crashing}}]
  - [52, {edit: {pools: [1, 2, 0]}}]
  - [63, {reconnect: east}]
  - [79, {wipe: db-west-1}]
  - [85, calm]

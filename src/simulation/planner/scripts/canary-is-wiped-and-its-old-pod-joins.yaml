# The pool has data again and an unproven template, so it must stay the canary.
engine: redpanda
pools: [1, 1, 1]
authors: 1
settled: false
schedule: 888140
events:
  - [14, {edit: {image: redpanda:v25.1.1-crashing}}]
  - [34, {wipe: db-east-0}]
  - [65, {evict: db-east-0}]
  - [67, {evict: db-north-0}]
  - [73, calm]

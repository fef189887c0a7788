# A joiner takes the mended image first, and cannot prove it without the voter that still has the bad one.
engine: redpanda
pools: [1, 1, 0]
authors: 1
settled: true
schedule: 0
events:
  - [12, {draft: {image: redpanda:v25.1.0-crashing}}]
  - [20, {update: east}]
  - [26, {evict: db-east-0}]
  - [29, {edit: {pools: [1, 1, 2]}}]
  - [36, {edit: {image: redpanda:v25.1.2}}]
  - [43, {evict: db-east-0}]
  - [49, calm]

# West-0 is being replaced, so only north's data meets the image.
engine: redpanda
pools: [1, 1, 1]
authors: 1
settled: true
schedule: 1
quick: true
events:
  - [15, {edit: {image: redpanda:v25.1.1-crashing}}]
  - [17, {replace: db-west-0}]
  - [26, {wipe: db-east-0}]
  - [31, {evict: db-west-0}]
  - [37, {evict: db-north-0}]
  - [42, calm]

# A broker that has worked and then falls silent may still vote, so it waits for its turn.
engine: redpanda
pools: [2, 1, 1]
authors: 1
settled: true
schedule: 1
events:
  - [9, {edit: {image: redpanda:v25.1.2}}]
  - [18, {replace: db-east-0}]
  - [61, {mute: west}]
  - [75, calm]

# Without a quorum a late founder cannot be ready, so it proves its template by running.
engine: redpanda
pools: [2, 2, 1]
authors: 1
settled: false
schedule: 2
events:
  - [8, {mute: east}]
  - [17, {edit: {image: redpanda:v25.1.0-crashing}}]
  - [23, {wipe: db-east-0}]
  - [32, {wipe: db-west-1}]
  - [39, deleteAll]
  - [45, calm]

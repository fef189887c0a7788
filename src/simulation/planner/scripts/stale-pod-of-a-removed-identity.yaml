# A stale pod whose identity has left the engine waits for no other broker.
engine: redpanda
pools: [2, 1, 1]
authors: 1
settled: true
schedule: 2
events:
  - [21, {wipe: db-west-0}]
  - [36, {edit: {pools: [1, 1, 1]}}]
  - [60, {mute: east}]
  - [66, {rebuild: north}]
  - [95, {unmute: east}]
  - [101, {halt: north}]
  - [123, {removeMember: north}]
  - [128, calm]

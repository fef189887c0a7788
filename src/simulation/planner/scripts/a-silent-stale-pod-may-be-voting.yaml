# A stale pod that has started as its new identity votes behind a silent admin API.
engine: redpanda
pools: [2, 2, 1]
authors: 3
settled: true
schedule: 326855
quick: true
events:
  - [37, {downgrade: north}]
  - [62, {wipe: db-west-0}]
  - [77, {edit: {pools: [3, 3, 0]}}]
  - [80, {downgrade: north}]
  - [84, {wipe: db-north-0}]
  - [85, {mute: west}]
  - [97, {mute: east}]
  - [115, calm]

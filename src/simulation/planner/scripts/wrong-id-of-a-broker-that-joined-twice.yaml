# A broker that answers as an identity which has been removed has lost the one that we kept.
engine: redpanda
pools: [2, 2, 1]
authors: 1
settled: true
schedule: 2
events:
  - [15, {mute: north}]
  - [21, {edit: {pools: [2, 2, 2]}}]
  - [30, {draft: {pools: [0, 2, 1]}}]
  - [35, {rebuild: north}]
  - [37, {update: east}]
  - [47, {edit: {pools: [0, 1, 3]}}]
  - [54, calm]

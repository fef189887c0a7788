# The pod of a replacement that is called off stays while its predecessor may vote in it.
engine: redpanda
pools: [1, 1, 1]
authors: 1
settled: true
schedule: 2
events:
  - [8, {replace: db-north-0}]
  - [16, {lag: {member: north, seconds: 51, turn: look}}]
  - [22, {edit: {pools: [1, 1, 0]}}]
  - [30, calm]

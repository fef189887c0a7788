# Volumes stay if a deleted copy says Retain, even though that was never accepted.
engine: etcd
pools: [1, 1, 0]
authors: 1
settled: false
schedule: 13142
events:
  - [1, {edit: {deletionPolicy: Delete}}]
  - [10, {apply: north}]
  - [18, {lag: {member: north, seconds: 47, turn: look}}]
  - [23, {edit: {deletionPolicy: Retain}}]
  - [29, deleteAll]
  - [35, calm]

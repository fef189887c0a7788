# Its promotion is called off as it falls silent, and lands all the same. It is not restarted as broken.
engine: etcd
pools: [1, 1, 1, 1, 1]
authors: 1
settled: true
schedule: 1124833
backup: true
source: false
events:
  - [4, {rebuild: west}]
  - [21, {replace: db-east-0}]
  - [34, {apply: west}]
  - [46, {edit: {config: {max-wals: 0}}}]
  - [90, {edit: {deletionPolicy: Retain}}]
  - [104, {mute: east}]
  - [132, calm]

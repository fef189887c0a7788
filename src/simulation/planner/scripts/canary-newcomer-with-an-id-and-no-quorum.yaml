# The canary has only a newcomer, which cannot start while the one voter hangs on an older template.
engine: etcd
pools: [1, 0, 0]
authors: 1
settled: true
schedule: 0
quick: true
events:
  - [8, {lag: {member: west, seconds: 41, turn: look}}]
  - [10, deleteAll]
  - [32, {edit: {pools: [1, 2, 0]}}]
  - [57, {edit: {image: etcd:v3.6.1-hanging}}]
  - [74, {edit: {image: etcd:v3.6.2}}]
  - [81, deleteAll]
  - [86, calm]

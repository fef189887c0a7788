# It is removed to let others join, and finds room just then.
engine: etcd
pools: [1, 1, 1]
authors: 1
settled: false
schedule: 2
backup: true
source: false
quick: true
events:
  - [10, {fillVolume: db-north-0}]
  - [16, {edit: {pools: [3, 1, 1]}}]
  - [54, calm]

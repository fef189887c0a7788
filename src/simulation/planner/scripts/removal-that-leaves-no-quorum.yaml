# A voter that works leaves only if the rest are a majority of the smaller group.
engine: etcd
pools: [1, 1, 1]
authors: 1
settled: true
schedule: 0
events:
  - [9, {edit: {pools: [0, 0, 1]}}]
  - [14, {deleteNamespace: north}]
  - [21, {cutOff: east}]
  - [37, calm]

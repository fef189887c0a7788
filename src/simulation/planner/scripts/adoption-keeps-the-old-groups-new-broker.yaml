# The old group adds a broker, and the recovered one deletes the engine before it hears of that.
engine: etcd
pools: [2, 1, 1]
authors: 1
settled: true
schedule: 1
maintenance: true
events:
  - [3, {edit: {pools: [3, 0, 1]}}]
  - [10, {cutOff: north}]
  - [27, {delete: east}]
  - [30, {recoverGroup: north}]
  - [63, calm]

# A deletion that waits for an older operator says so.
engine: etcd
pools: [2, 2, 1]
authors: 1
settled: false
schedule: 2
maintenance: true
events:
  - [5, {edit: {clients: [a]}}]
  - [20, {rotateClient: client}]
  - [27, {downgrade: west}]
  - [36, {delete: east}]
  - [44, calm]

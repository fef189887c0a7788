# The only broker's namespace is deleted, and the group is recovered from a log that ends before the engine opened.
engine: etcd
pools: [1, 0, 0]
authors: 1
settled: false
schedule: 4018438
maintenance: true
quick: true
events:
  - [5, {cutOff: north}]
  - [23, {deleteNamespace: east}]
  - [28, {recoverGroup: north}]
  - [33, calm]

# A broker that waits to be added does not keep a voter on a bad image from being mended.
engine: etcd
pools: [1, 1, 1, 1, 1]
authors: 1
settled: true
schedule: 2
events:
  - [5, {edit: {image: etcd:v3.6.2-hanging}}]
  - [28, deleteAll]
  - [54, {deleteNamespace: east}]
  - [56, {edit: {pools: [1, 0, 1, 3, 1]}}]
  - [100, deleteAll]
  - [106, calm]

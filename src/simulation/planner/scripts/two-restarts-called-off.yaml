# Two brokers whose restarts were both called off must not each wait for the other's.
engine: etcd
pools: [1, 0, 0]
authors: 1
settled: false
schedule: 0
events:
  - [0, {edit: {pools: [1, 0, 2]}}]
  - [27, {edit: {image: etcd:v3.6.0-crashing}}]
  - [36, deleteAll]
  - [90, calm]

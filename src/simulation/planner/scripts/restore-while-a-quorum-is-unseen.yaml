# A new engine does not start while unseen brokers of the old one could be a quorum.
engine: etcd
pools: [2, 2, 1]
authors: 1
settled: true
schedule: 26
backup: true
events:
  - [4, {edit: {pools: [2, 0, 1]}}]
  - [25, {edit: {pools: [0, 0, 1]}}]
  - [28, restore]
  - [34, {isolate: east}]
  - [47, calm]

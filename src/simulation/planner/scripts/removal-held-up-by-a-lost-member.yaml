# A removal that cannot end makes way for that of a broker which is down for good.
engine: etcd
pools: [1, 1, 1]
authors: 1
settled: true
schedule: 0
events:
  - [11, {edit: {pools: [1, 1, 0]}}]
  - [21, {removeMember: east}]
  - [27, calm]

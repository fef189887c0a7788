# The old group had made one voter two, and a person chooses the new group. Status must ask for `recover`.
engine: etcd
pools: [1, 0, 0]
authors: 1
settled: true
schedule: 1180504
backup: true
source: true
maintenance: true
events:
  - [8, {cutOff: west}]
  - [11, {edit: {pools: [2, 0, 0]}}]
  - [37, {recoverGroup: west}]
  - [43, {edit: {pools: [0, 3, 0]}}]
  - [52, calm]

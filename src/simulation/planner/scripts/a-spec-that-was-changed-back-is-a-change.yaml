# A recovered group that has changed its spec and changed it back does not take the old group's.
engine: etcd
pools: [2, 1, 1]
authors: 3
settled: true
schedule: 0
maintenance: true
events:
  - [5, {edit: {pools: [2, 1, 0]}}]
  - [11, {loseCopy: west}]
  - [20, {cutOff: east}]
  - [47, {edit: {pools: [2, 2, 0]}}]
  - [54, {recoverGroup: east}]
  - [56, {edit: {pools: [2, 1, 0]}}]
  - [62, calm]

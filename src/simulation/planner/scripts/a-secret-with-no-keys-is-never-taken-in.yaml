# A recovered group does not take an engine from the shared Secret of a member with no pool.
engine: etcd
pools: [1, 0, 0]
authors: 1
settled: true
schedule: 3
maintenance: true
events:
  - [18, {edit: {pools: [1, 0, 1]}}]
  - [32, {cutOff: east}]
  - [39, {recoverGroup: east}]
  - [47, {delete: east}]
  - [53, calm]

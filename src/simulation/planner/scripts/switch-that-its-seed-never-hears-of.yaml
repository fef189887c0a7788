# The old group switches to a restore whose seed is in east, just as east is cut off and recovered. East's broker starts again on its old data.
engine: etcd
pools: [1, 1, 0]
authors: 1
settled: true
schedule: 2
backup: true
source: true
maintenance: true
events:
  - [21, restore]
  - [33, {edit: {sharedClient: false}}]
  - [34, {cutOff: east}]
  - [40, {recoverGroup: east}]
  - [46, calm]

# It would remove a voter that only the old group knows of.
engine: etcd
pools: [1, 1, 1]
authors: 1
settled: false
schedule: 202032
backup: true
source: true
maintenance: true
quick: true
events:
  - [43, {cutOff: east}]
  - [82, {recoverGroup: east}]
  - [86, restore]
  - [95, calm]

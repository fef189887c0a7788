# A person takes the unheard members' pools out while the old group has founded the engine there.
engine: etcd
pools: [2, 2, 1]
authors: 1
settled: false
schedule: 2
backup: true
source: true
maintenance: true
events:
  - [8, {cutOff: north}]
  - [19, {recoverGroup: north}]
  - [25, {edit: {pools: [0, 0, 1]}}]
  - [33, calm]

# The recovered record still prepares a founding restore that the old group has finished.
engine: etcd
pools: [1, 1, 1]
authors: 1
settled: false
schedule: 3
backup: true
source: true
maintenance: true
events:
  - [12, {cutOff: west}]
  - [46, {recoverGroup: west}]
  - [57, {cutOff: west}]
  - [65, rejoin]
  - [74, {halt: east}]
  - [105, calm]

# A person drops the pools of the unheard members, where the old group has added a voter meanwhile.
engine: etcd
pools: [1, 1, 1]
authors: 3
settled: true
schedule: 2316784
backup: true
source: false
maintenance: true
events:
  - [50, restore]
  - [53, {lag: {member: north, seconds: 57, turn: plan}}]
  - [122, {cutOff: north}]
  - [128, {edit: {pools: [0, 0, 1]}}]
  - [148, {recoverGroup: north}]
  - [155, calm]

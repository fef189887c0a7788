# The first recovery is from a log that lacks a restore, and the second from one that has it.
engine: etcd
pools: [1, 1, 1, 1, 1]
authors: 1
settled: true
schedule: 3
backup: true
source: false
maintenance: true
events:
  - [9, {cutOff: centre}]
  - [32, restore]
  - [52, {recoverGroup: centre}]
  - [62, rejoin]
  - [63, {cutOff: south}]
  - [65, {recoverGroup: south}]
  - [74, calm]

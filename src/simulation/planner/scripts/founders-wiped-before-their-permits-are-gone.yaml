# Clients are let in only when too few founders have a permit to found the engine again.
engine: etcd
pools: [2, 2, 1]
authors: 1
settled: false
schedule: 2447
events:
  - [13, {cutOff: west}]
  - [17, {halt: north}]
  - [23, {halt: west}]
  - [32, {rebuild: east}]
  - [38, {rebuild: north}]
  - [48, calm]

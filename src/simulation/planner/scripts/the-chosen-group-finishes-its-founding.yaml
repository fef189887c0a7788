# The old group's engine was open, and must have stopped before this one starts.
engine: etcd
pools: [1, 1, 1]
authors: 1
settled: false
schedule: 2
backup: true
source: true
maintenance: true
events:
  - [0, {isolate: west}]
  - [7, {reconnect: west}]
  - [13, {edit: {pools: [0, 1, 1]}}]
  - [15, {cutOff: north}]
  - [21, {apply: north}]
  - [30, {recoverGroup: north}]
  - [36, calm]

# A learner that has lost its data is not taken for a voter that is off.
engine: etcd
pools: [2, 1, 1]
authors: 1
settled: true
schedule: 3
backup: true
source: false
events:
  - [1, {isolate: east}]
  - [16, recover]
  - [43, {reconnect: east}]
  - [60, {wipe: db-east-0}]
  - [63, {isolate: north}]
  - [65, restore]
  - [93, calm]

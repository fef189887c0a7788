# A recovered group deletes the engine as the others return, and then adopts it.
engine: etcd
pools: [1, 1, 1]
authors: 1
settled: true
schedule: 2
backup: true
source: true
maintenance: true
quick: true
events:
  - [9, {wipe: db-west-0}]
  - [25, {cutOff: east}]
  - [47, {recoverGroup: east}]
  - [54, deleteAll]
  - [61, calm]

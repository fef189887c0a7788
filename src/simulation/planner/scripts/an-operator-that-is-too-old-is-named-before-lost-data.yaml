# A learner is wiped, and the only voter's member goes back to an operator that cannot read the record.
engine: etcd
pools: [1, 1, 1]
authors: 1
settled: true
schedule: 0
backup: true
source: true
maintenance: true
events:
  - [4, restore]
  - [25, undo]
  - [64, {wipe: db-north-0}]
  - [71, {downgrade: east}]
  - [76, calm]

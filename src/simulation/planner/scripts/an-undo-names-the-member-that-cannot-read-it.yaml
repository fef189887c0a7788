# An undo waits for a member that has gone back to the last release, and status must say so.
engine: etcd
pools: [2, 2, 1]
authors: 1
settled: false
schedule: 0
backup: true
source: true
events:
  - [30, breakStore]
  - [83, restore]
  - [84, mendStore]
  - [97, undo]
  - [99, {downgrade: north}]
  - [105, calm]

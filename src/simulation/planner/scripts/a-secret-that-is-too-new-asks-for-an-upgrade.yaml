# A new group with a member that has gone back asks for its upgrade, and not for the volumes to be deleted.
engine: etcd
pools: [2, 1, 1]
authors: 1
settled: true
schedule: 0
backup: true
source: true
quick: true
events:
  - [7, restore]
  - [26, undo]
  - [32, {downgrade: north}]
  - [41, loseRaftState]
  - [46, calm]

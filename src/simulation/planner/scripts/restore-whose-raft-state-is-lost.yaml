# A new group finishes the restore that the old one had begun.
engine: etcd
pools: [1, 1, 1]
authors: 1
settled: true
schedule: 1
backup: true
events:
  - [63, restore]
  - [64, loseRaftState]
  - [73, calm]

# A founding that reached no pool is done again.
engine: etcd
pools: [1, 0, 0]
authors: 1
settled: false
schedule: 2
maintenance: true
events:
  - [7, loseRaftState]
  - [14, calm]

# A person asked the old group for that restore, so it stands after a deletion in the new one.
engine: etcd
pools: [1, 1, 0]
authors: 3
settled: true
schedule: 0
backup: true
source: false
maintenance: true
quick: true
events:
  - [8, restore]
  - [13, {isolate: west}]
  - [34, {recoverGroup: west}]
  - [43, deleteAll]
  - [46, rejoin]
  - [53, calm]

# The seed of a restore has the old users when it is adopted under a spec with fewer.
engine: etcd
pools: [1, 1, 0]
authors: 1
settled: true
schedule: 3
backup: true
source: false
maintenance: true
quick: true
events:
  - [5, {edit: {clients: [b, a]}}]
  - [42, restore]
  - [53, deleteAll]
  - [60, {edit: {clients: [a]}}]
  - [65, calm]

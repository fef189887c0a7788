# The old group had let the founders start, in other directories than the new group would give them.
engine: etcd
pools: [1, 1, 1]
authors: 1
settled: false
schedule: 1434456
backup: true
source: false
maintenance: true
quick: true
events:
  - [0, {draft: {clients: [b, a]}}]
  - [11, {cutOff: north}]
  - [19, {recoverGroup: north}]
  - [24, calm]

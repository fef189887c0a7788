# The old group prunes a directory that the recovered record, from before a restore, still gives the broker.
engine: etcd
pools: [1, 1, 0]
authors: 1
settled: true
schedule: 1
backup: true
source: false
maintenance: true
quick: true
events:
  - [2, restore]
  - [12, {cutOff: north}]
  - [25, {prune: db-west-0}]
  - [30, {cutOff: west}]
  - [35, {recoverGroup: north}]
  - [42, calm]

# What was compacted in the old engine says nothing of the one that the old group restored.
engine: etcd
pools: [1, 1, 0]
authors: 1
settled: true
schedule: 2
backup: true
source: false
maintenance: true
quick: true
events:
  - [15, {write: 900}]
  - [33, {write: 2100}]
  - [44, restore]
  - [50, {cutOff: west}]
  - [60, {write: 2100}]
  - [65, {recoverGroup: west}]
  - [71, calm]

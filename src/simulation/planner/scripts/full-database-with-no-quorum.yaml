# With no quorum, no round of reclaiming space begins. Each would find nothing to do, and be followed by another.
engine: etcd
pools: [1, 1, 1]
authors: 1
settled: false
schedule: 193
maintenance: true
events:
  - [24, {write: 2100}]
  - [31, {removeMember: north}]
  - [36, deleteKeys]
  - [44, {deleteNamespace: west}]
  - [52, compact]
  - [60, calm]

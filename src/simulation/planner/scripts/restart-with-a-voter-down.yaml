# A voter is not restarted while the quorum needs it.
engine: etcd
pools: [2, 1, 1]
authors: 1
settled: true
schedule: 20
events:
  - [5, {removeMember: north}]
  - [11, {edit: {config: {snapshot-count: 1}}}]
  - [17, calm]

# An add or a setting that cannot go on gives way to the next step.
engine: etcd
pools: [2, 1, 1]
authors: 1
settled: true
schedule: 44
events:
  - [7, {removeMember: north}]
  - [13, {edit: {pools: [0, 2, 0]}}]
  - [20, calm]

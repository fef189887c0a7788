# No step is wanted that a member which has gone back could not read.
engine: etcd
pools: [1, 0, 0]
authors: 1
settled: true
schedule: 1
backup: true
source: false
maintenance: true
events:
  - [9, {edit: {pools: [1, 1, 1]}}]
  - [59, {downgrade: west}]
  - [67, calm]

# A key that the old group gave out is shut out by the recovered one, and its watches must end too.
engine: etcd
pools: [1, 1, 0]
authors: 1
settled: true
schedule: 2
maintenance: true
events:
  - [30, {cutOff: west}]
  - [36, {edit: {clients: [a]}}]
  - [46, {recoverGroup: west}]
  - [53, calm]

# The old group's members rejoin while the recovered one deletes the engine, which is then adopted.
engine: etcd
pools: [2, 1, 1]
authors: 3
settled: true
schedule: 1
maintenance: true
quick: true
events:
  - [6, {edit: {clients: [b, a]}}]
  - [12, {cutOff: west}]
  - [19, {rotateClient: a}]
  - [28, {recoverGroup: west}]
  - [37, deleteAll]
  - [42, rejoin]
  - [48, calm]

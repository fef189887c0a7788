# Both groups delete the engine. Whoever adopts it must keep out the key that the old group shut out.
engine: etcd
pools: [1, 1, 1]
authors: 1
settled: false
schedule: 3
backup: true
source: false
maintenance: true
quick: true
events:
  - [8, {edit: {clients: [a]}}]
  - [29, {cutOff: north}]
  - [44, {rotateClient: client}]
  - [53, deleteAll]
  - [60, {recoverGroup: north}]
  - [66, rejoin]
  - [71, calm]

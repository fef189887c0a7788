# A group that goes on alone writes its own keys over the old group's, and then takes in that group's rotation.
engine: etcd
pools: [1, 1, 1]
authors: 3
settled: true
schedule: 0
maintenance: true
quick: true
events:
  - [8, {edit: {pools: [2, 0, 0]}}]
  - [16, {cutOff: east}]
  - [40, rotateAuthorities]
  - [46, {edit: {clients: [b, a]}}]
  - [57, {recoverGroup: east}]
  - [63, calm]

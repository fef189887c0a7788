# A founder that starts after the membership has changed must join instead.
engine: etcd
pools: [2, 1, 1]
authors: 1
settled: false
schedule: 1
events:
  - [1, {lag: {member: north, seconds: 57, turn: project}}]
  - [41, {edit: {pools: [2, 3, 3]}}]
  - [53, {lag: {member: north, seconds: 45, turn: kubelet}}]
  - [58, {edit: {pools: [2, 3, 2]}}]
  - [80, calm]

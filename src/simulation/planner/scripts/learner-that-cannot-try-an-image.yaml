# An etcd learner, which cannot start without a quorum, does not keep a good image from the voters.
engine: etcd
pools: [1, 0, 0]
authors: 1
settled: true
schedule: 1
events:
  - [1, {edit: {pools: [1, 0, 3]}}]
  - [15, {edit: {image: etcd:v3.6.1-crashing}}]
  - [43, {delete: east}]
  - [48, loseRaftState]
  - [124, {edit: {paused: false}}]
  - [141, {delete: east}]
  - [150, calm]

# A step is called off when its member goes unseen.
engine: etcd
pools: [1, 1, 1, 1, 1]
authors: 5
settled: true
schedule: 1
events:
  - [4, loseRaftState]
  - [11, {lag: {member: centre, seconds: 29, turn: project}}]
  - [12, deleteAll]
  - [33, {edit: {pools: [1, 0, 1, 2, 1]}}]
  - [90, {apply: south}]
  - [96, {rebuild: north}]
  - [99, {lag: {member: centre, seconds: 54, turn: look}}]
  - [103, {edit: {deletionPolicy: Retain}}]
  - [106, {cutOff: south}]
  - [125, calm]

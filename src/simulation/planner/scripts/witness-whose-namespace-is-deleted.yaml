# A member that a shared Secret named is waited for, even after that Secret is gone.
engine: redpanda
pools: [1, 1, 1]
authors: 1
settled: true
schedule: 27962
events:
  - [7, {edit: {pools: [1, 1, 0]}}]
  - [14, {lag: {member: north, seconds: 57, turn: look}}]
  - [19, loseRaftState]
  - [27, {deleteNamespace: west}]
  - [32, {deleteNamespace: east}]
  - [39, calm]

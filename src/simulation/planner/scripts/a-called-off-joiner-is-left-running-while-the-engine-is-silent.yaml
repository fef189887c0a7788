# It has joined unseen, and with west rebuilt the quorum needs it.
engine: redpanda
pools: [1, 1, 0]
authors: 1
settled: false
schedule: 0
quick: true
events:
  - [21, {edit: {pools: [2, 1, 0]}}]
  - [43, {lag: {member: east, seconds: 11, turn: send}}]
  - [66, loseRaftState]
  - [72, {rebuild: west}]
  - [78, {edit: {pools: [1, 1, 0]}}]
  - [82, {mute: east}]
  - [98, calm]

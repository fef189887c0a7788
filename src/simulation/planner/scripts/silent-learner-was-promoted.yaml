# A promotion landed as its step was called off, and the broker fell silent. It was restarted as a learner, though the quorum needed it.
engine: etcd
pools: [2, 1, 1]
authors: 1
settled: true
schedule: 6363633
events:
  - [40, {edit: {image: etcd:v3.6.1}}]
  - [49, {wipe: db-north-0}]
  - [84, {edit: {pools: [2, 1, 3]}}]
  - [86, {mute: north}]
  - [95, {unmute: north}]
  - [125, {removeMember: east}]
  - [126, {mute: north}]
  - [140, calm]

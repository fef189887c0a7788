# It worked and fell silent before it was recorded as a voter. It is not restarted as broken.
engine: etcd
pools: [2, 2, 1]
authors: 1
settled: false
schedule: 3
events:
  - [9, {edit: {pools: [2, 1, 3]}}]
  - [10, {edit: {image: etcd:v3.6.1-crashing}}]
  - [15, {mute: west}]
  - [31, calm]

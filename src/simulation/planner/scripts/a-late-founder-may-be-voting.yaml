# A founder that has never answered is told to join instead, and is due for a restart while another voter is unseen.
engine: etcd
pools: [1, 1, 1]
authors: 1
settled: false
schedule: 5147555
events:
  - [10, {edit: {pools: [3, 1, 1]}}]
  - [15, {isolate: north}]
  - [21, {edit: {image: etcd:v3.6.1}}]
  - [27, {mute: north}]
  - [29, {reconnect: north}]
  - [35, {isolate: east}]
  - [65, calm]

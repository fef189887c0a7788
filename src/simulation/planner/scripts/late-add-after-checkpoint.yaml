# North comes back with an Add that was called off, after the checkpoint and as west restarts a broker.
engine: etcd
pools: [2, 2, 1]
authors: 1
settled: false
schedule: 3
quick: true
events:
  - [15, {edit: {pools: [2, 2, 3]}}]
  - [17, {edit: {image: etcd:v3.6.0-crashing}}]
  - [20, {isolate: east}]
  - [29, {isolate: north}]
  - [30, {reconnect: east}]
  - [47, {reconnect: north}]
  - [52, calm]

# A broker that the engine expects already is added before any other.
engine: etcd
pools: [1, 0, 0]
authors: 1
settled: true
schedule: 3
events:
  - [25, {halt: east}]
  - [28, {edit: {image: etcd:v3.6.1-hanging}}]
  - [44, {edit: {pools: [3, 0, 0]}}]
  - [52, {reconnect: east}]
  - [99, {cutOff: east}]
  - [108, {edit: {pools: [3, 1, 0]}}]
  - [113, calm]

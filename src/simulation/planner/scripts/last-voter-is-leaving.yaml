# A broker whose removal has begun stays if it becomes the last voter.
engine: etcd
pools: [1, 1, 1]
authors: 1
settled: true
schedule: 2
events:
  - [9, {isolate: north}]
  - [15, {edit: {pools: [1, 0, 1]}}]
  - [20, {reconnect: north}]
  - [26, {halt: north}]
  - [32, {deleteNamespace: east}]
  - [39, {edit: {pools: [1, 1, 0]}}]
  - [41, {cutOff: north}]
  - [47, calm]

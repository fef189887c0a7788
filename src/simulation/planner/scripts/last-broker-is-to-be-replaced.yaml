# A request to replace a broker is dropped if it becomes the only one.
engine: etcd
pools: [1, 1, 0]
authors: 1
settled: true
schedule: 1
events:
  - [7, {halt: west}]
  - [15, {replace: db-east-0}]
  - [48, {edit: {pools: [1, 0, 0]}}]
  - [56, calm]

# A broker that the engine expects is added even while another is joining.
engine: etcd
pools: [2, 2, 1]
authors: 1
settled: false
schedule: 2
events:
  - [8, {edit: {pools: [2, 2, 3]}}]
  - [12, {cutOff: east}]
  - [23, {wipe: db-east-1}]
  - [32, calm]

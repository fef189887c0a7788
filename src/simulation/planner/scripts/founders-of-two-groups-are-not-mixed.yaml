# Each group permits founders of its own, so neither has brokers for the other to keep.
engine: etcd
pools: [1, 1, 0]
authors: 3
settled: false
schedule: 0
backup: true
source: false
maintenance: true
events:
  - [9, {cutOff: west}]
  - [14, {edit: {pools: [0, 2, 3]}}]
  - [19, {recoverGroup: west}]
  - [27, calm]

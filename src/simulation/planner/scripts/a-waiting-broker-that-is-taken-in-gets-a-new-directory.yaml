# The old group's newest Secret is given up, and had let a broker join that an older one shows waiting.
engine: etcd
pools: [1, 1, 1]
authors: 1
settled: true
schedule: 401901
maintenance: true
quick: true
events:
  - [15, killLeader]
  - [16, {write: 2100}]
  - [22, {wipe: db-north-0}]
  - [23, {cutOff: west}]
  - [48, {edit: {clients: [a]}}]
  - [51, {recoverGroup: west}]
  - [101, calm]

# An identity at one of our addresses that no broker will use is removed.
engine: etcd
pools: [1, 0, 0]
authors: 1
settled: true
schedule: 1
events:
  - [24, {cutOff: north}]
  - [25, {removeMember: west}]
  - [40, {edit: {image: etcd:v3.6.2-crashing}}]
  - [93, {edit: {pools: [3, 3, 0]}}]
  - [107, {reconnect: north}]
  - [115, {edit: {pools: [1, 3, 2]}}]
  - [121, calm]

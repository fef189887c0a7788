# East's pod is made from the template that its pool has just left, and the pool must be able to go back to that.
engine: etcd
pools: [1, 1, 0]
authors: 1
settled: true
schedule: 1594044
backup: true
source: true
maintenance: true
quick: true
events:
  - [42, restore]
  - [62, {edit: {image: etcd:v3.6.6-hanging}}]
  - [65, {lag: {member: east, seconds: 16, turn: send}}]
  - [79, calm]

# A founder that has answered may have no data, so it does not count towards letting clients in.
engine: etcd
pools: [1, 1, 1]
authors: 1
settled: false
schedule: 1
events:
  - [6, {lag: {member: east, seconds: 53, turn: replicate}}]
  - [14, {cutOff: north}]
  - [30, {halt: west}]
  - [39, {reconnect: north}]
  - [45, {isolate: east}]
  - [62, {reconnect: east}]
  - [66, {deleteNamespace: north}]
  - [96, calm]

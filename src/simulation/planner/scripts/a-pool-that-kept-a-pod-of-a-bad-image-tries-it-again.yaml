# The spec goes back to a bad image that east still has a pod of, after east has stopped being the canary. West must not take it.
engine: etcd
pools: [2, 1, 1]
authors: 1
settled: true
schedule: 7654293
events:
  - [1, {edit: {image: etcd:v3.6.1-crashing}}]
  - [17, {evict: db-east-0}]
  - [18, {draft: {image: etcd:v3.6.0}}]
  - [22, {update: east}]
  - [26, {mute: west}]
  - [28, {evict: db-west-0}]
  - [34, {edit: {image: etcd:v3.6.2-crashing}}]
  - [38, {lag: {member: east, seconds: 26, turn: send}}]
  - [44, {isolate: east}]
  - [59, {edit: {image: etcd:v3.6.1-crashing}}]
  - [65, {reconnect: east}]
  - [73, calm]

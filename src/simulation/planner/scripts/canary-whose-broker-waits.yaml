# A canary with no data, whose pod never had the template, makes way.
engine: etcd
pools: [2, 1, 1]
authors: 1
settled: true
schedule: 25000508
events:
  - [11, {edit: {pools: [2, 0, 1]}}]
  - [40, {lag: {member: east, seconds: 57, turn: send}}]
  - [43, deleteAll]
  - [88, {edit: {pools: [2, 2, 1]}}]
  - [103, {edit: {image: etcd:v3.6.2-hanging}}]
  - [126, {replace: db-north-0}]
  - [132, {lag: {member: north, seconds: 54, turn: send}}]
  - [148, calm]

# A broker that may be taking an id is not replaced until we know that id.
engine: redpanda
pools: [1, 0, 0]
authors: 1
settled: false
schedule: 19022
events:
  - [86, {edit: {pools: [2, 3, 0]}}]
  - [106, {lag: {member: east, seconds: 37, turn: act}}]
  - [109, {replace: db-west-0}]
  - [114, {edit: {pools: [2, 0, 2]}}]
  - [121, calm]

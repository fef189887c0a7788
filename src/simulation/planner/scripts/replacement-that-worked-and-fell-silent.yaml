# A replacement joins from the pod that it had before its permit, and falls silent before its id is recorded.
engine: redpanda
pools: [1, 1, 1, 1, 1]
authors: 5
settled: true
schedule: 2
events:
  - [3, {replace: db-centre-0}]
  - [24, {isolate: east}]
  - [27, killLeader]
  - [39, {isolate: north}]
  - [51, {reconnect: north}]
  - [60, {edit: {config: {no_such_property: 1}}}]
  - [64, {mute: centre}]
  - [72, {reconnect: east}]
  - [79, calm]

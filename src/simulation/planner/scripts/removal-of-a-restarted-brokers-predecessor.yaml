# A restarted broker is seen to be back while its predecessor's removal waits for room.
engine: redpanda
pools: [2, 2, 1]
authors: 1
settled: true
schedule: 254139
events:
  - [20, {isolate: north}]
  - [26, {edit: {pools: [1, 0, 1]}}]
  - [71, {reconnect: north}]
  - [117, deleteAll]
  - [123, {halt: east}]
  - [145, {deleteNamespace: north}]
  - [181, calm]

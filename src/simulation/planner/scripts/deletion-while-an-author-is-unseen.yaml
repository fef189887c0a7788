# An engine is not deleted while an unseen author may keep its copy.
engine: redpanda
pools: [2, 2, 1]
authors: 3
settled: true
schedule: 137
events:
  - [7, {delete: west}]
  - [8, {halt: east}]
  - [16, {delete: north}]
  - [21, calm]

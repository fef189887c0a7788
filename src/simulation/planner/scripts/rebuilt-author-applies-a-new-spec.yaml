# Its copy begins at generation 1 again, and is no rollback.
engine: etcd
pools: [2, 2, 1]
authors: 1
settled: false
schedule: 1
quick: true
events:
  - [7, {edit: {image: etcd:v3.6.0-crashing}}]
  - [26, {rebuild: east}]
  - [27, calm]

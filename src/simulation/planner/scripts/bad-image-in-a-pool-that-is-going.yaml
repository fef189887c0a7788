# A pool that is going still takes the spec's image, as the quorum may need it mended.
engine: etcd
pools: [1, 1, 0]
authors: 1
settled: true
schedule: 683
events:
  - [5, {edit: {image: etcd:v3.6.0-crashing}}]
  - [12, {edit: {pools: [0, 0, 3]}}]
  - [19, calm]

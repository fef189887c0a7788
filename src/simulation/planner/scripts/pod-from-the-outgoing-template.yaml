# A template is kept for as long as a pod may come of it, so that its pool can go back to it.
engine: etcd
pools: [1, 1, 0]
authors: 1
settled: true
schedule: 3
events:
  - [9, {draft: {pools: [1, 0, 2]}}]
  - [15, {edit: {image: etcd:v3.6.1}}]
  - [49, deleteAll]
  - [95, {edit: {image: etcd:v3.6.2-crashing}}]
  - [112, deleteAll]
  - [120, calm]

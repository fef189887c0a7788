# An image that a broker fails to start with is held back, even if its pool has since moved on.
engine: etcd
pools: [2, 2, 1]
authors: 1
settled: true
schedule: 1
events:
  - [4, {edit: {image: etcd:v3.6.2-crashing}}]
  - [15, deleteAll]
  - [20, {wipe: db-east-0}]
  - [27, {edit: {image: etcd:v3.6.1-crashing}}]
  - [40, {edit: {image: etcd:v3.6.2-crashing}}]
  - [50, calm]

# A broker that is down does not get an image that has failed elsewhere.
engine: etcd
pools: [1, 1, 1]
authors: 1
settled: false
schedule: 2
events:
  - [7, {edit: {image: etcd:v3.6.2-crashing}}]
  - [29, {wipe: db-west-0}]
  - [36, {evict: db-north-0}]
  - [43, calm]

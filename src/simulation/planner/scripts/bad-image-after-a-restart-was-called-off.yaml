# A pool gives an untried template back when the restart that it took it for is called off.
engine: etcd
pools: [1, 1, 1]
authors: 1
settled: false
schedule: 1867
events:
  - [8, {edit: {image: etcd:v3.6.0-crashing}}]
  - [26, {evict: db-north-0}]
  - [35, calm]

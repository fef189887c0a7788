# West is out of the group and its pool out of the spec, so east may try the template.
engine: etcd
pools: [1, 1, 0]
authors: 1
settled: true
schedule: 1434430
maintenance: true
quick: true
events:
  - [0, {edit: {image: etcd:v3.6.4-crashing}}]
  - [7, {edit: {pools: [1, 0, 0]}}]
  - [15, {evict: db-east-0}]
  - [18, {recoverGroup: east}]
  - [24, calm]

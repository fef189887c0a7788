# An author that takes back what only the old group accepted gets what it has applied.
engine: etcd
pools: [2, 2, 1]
authors: 1
settled: true
schedule: 3
maintenance: true
events:
  - [13, {cutOff: north}]
  - [18, {edit: {image: etcd:v3.6.4}}]
  - [34, {recoverGroup: north}]
  - [46, calm]

# Both groups have changed the spec, and only the old one has added a voter.
engine: etcd
pools: [1, 1, 1]
authors: 1
settled: true
schedule: 501480
backup: true
source: true
maintenance: true
quick: true
events:
  - [2, {edit: {pools: [2, 1, 1]}}]
  - [8, {cutOff: west}]
  - [16, {edit: {image: etcd:v3.6.4}}]
  - [26, {recoverGroup: west}]
  - [31, {edit: {image: etcd:v3.6.6}}]
  - [40, {wipe: db-east-0}]
  - [47, calm]

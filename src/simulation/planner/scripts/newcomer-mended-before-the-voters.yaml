# Broken voters are mended first, since a newcomer can prove nothing without their quorum.
engine: etcd
pools: [1, 1, 0]
authors: 1
settled: true
schedule: 1
events:
  - [16, {draft: {pools: [0, 1, 0]}}]
  - [54, {edit: {image: etcd:v3.6.0-hanging}}]
  - [66, {edit: {pools: [0, 1, 1]}}]
  - [78, {evict: db-west-0}]
  - [83, calm]

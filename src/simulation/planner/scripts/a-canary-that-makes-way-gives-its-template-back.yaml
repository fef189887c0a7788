# A wiped pool made way as the canary but kept the bad template, and its old pod then joined.
engine: etcd
pools: [1, 1, 1, 1, 1]
authors: 1
settled: false
schedule: 7269206
quick: true
events:
  - [29, deleteAll]
  - [39, {wipe: db-north-0}]
  - [40, {edit: {image: etcd:v3.6.1-crashing}}]
  - [75, {evict: db-centre-0}]
  - [111, deleteAll]
  - [117, calm]

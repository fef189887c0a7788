# A voter whose pod has a template that the record has dropped is not restarted before a raft snapshot.
engine: etcd
pools: [1, 0, 0]
authors: 1
settled: true
schedule: 0
backup: true
source: false
quick: true
events:
  - [29, {wipe: db-east-0}]
  - [62, {edit: {image: etcd:v3.6.1}}]
  - [68, {edit: {pools: [1, 3, 0]}}]
  - [84, recover]
  - [102, {isolate: east}]
  - [163, calm]

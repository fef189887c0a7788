# A pool confirms that it gave a template back even while it does a step for another.
engine: etcd
pools: [1, 1, 1, 1, 1]
authors: 1
settled: true
schedule: 1
events:
  - [0, {wipe: db-south-0}]
  - [5, {wipe: db-north-0}]
  - [14, {edit: {image: etcd:v3.6.0-crashing}}]
  - [22, {mute: centre}]
  - [32, loseRaftState]
  - [39, {edit: {config: {snapshot-count: 1}}}]
  - [104, deleteAll]
  - [146, calm]

# A late founder is restarted, and cannot start until the peers list the broker of an Add that landed late.
engine: etcd
pools: [1, 1, 1]
authors: 1
settled: false
schedule: 6974340
events:
  - [2, {lag: {member: west, seconds: 21, turn: act}}]
  - [22, {mute: west}]
  - [28, {edit: {pools: [1, 3, 1]}}]
  - [30, {edit: {image: etcd:v3.6.1-hanging}}]
  - [34, {edit: {deletionPolicy: Delete}}]
  - [38, {evict: db-north-0}]
  - [47, {deleteNamespace: west}]
  - [53, calm]

# A recovered group deletes the StretchCluster. Its record is then adopted with the keys of the old group, which has restored since.
engine: etcd
pools: [2, 2, 1]
authors: 1
settled: true
schedule: 0
backup: true
source: false
maintenance: true
events:
  - [2, restore]
  - [30, {cutOff: west}]
  - [36, undo]
  - [48, {edit: {image: etcd:v3.6.6}}]
  - [55, {recoverGroup: west}]
  - [64, {edit: {pools: [2, 0, 1]}}]
  - [67, deleteAll]
  - [75, calm]

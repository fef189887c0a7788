# A broker whose member has left the group holds no template back.
engine: etcd
pools: [2, 1, 1]
authors: 1
settled: true
schedule: 27827
events:
  - [32, {edit: {image: etcd:v3.6.0-crashing}}]
  - [37, deleteAll]
  - [86, {draft: {image: etcd:v3.6.1}}]
  - [130, {edit: {pools: [2, 1, 0]}}]
  - [139, {removeMember: west}]
  - [144, calm]

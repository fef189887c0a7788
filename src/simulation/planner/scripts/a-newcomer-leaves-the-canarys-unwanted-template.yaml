# East's pool has the hanging image, and no template to go back to. West-0 hangs on that image too, and must be mended.
engine: etcd
pools: [1, 1, 0]
authors: 1
settled: true
schedule: 1594044
backup: true
source: true
maintenance: true
quick: true
events:
  - [42, restore]
  - [62, {edit: {image: etcd:v3.6.6-hanging}}]
  - [65, {lag: {member: east, seconds: 16, turn: send}}]
  - [79, calm]

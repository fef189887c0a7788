# The old group has finished a restore that the recovered one has called off.
engine: etcd
pools: [1, 1, 0]
authors: 1
settled: true
schedule: 1
backup: true
source: false
maintenance: true
quick: true
events:
  - [19, restore]
  - [60, {lag: {member: east, seconds: 55, turn: look}}]
  - [85, restore]
  - [109, {cutOff: north}]
  - [128, {removeMember: west}]
  - [136, {recoverGroup: north}]
  - [143, calm]

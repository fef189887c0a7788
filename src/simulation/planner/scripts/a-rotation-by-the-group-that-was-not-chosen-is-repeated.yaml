# A broker trusts a CA that only the group which was not chosen had made.
engine: etcd
pools: [2, 2, 1]
authors: 1
settled: true
schedule: 3
backup: true
source: true
maintenance: true
quick: true
events:
  - [9, {cutOff: north}]
  - [15, {edit: {preferredLeaders: [west, east]}}]
  - [21, rotateAuthorities]
  - [22, {halt: west}]
  - [24, {recoverGroup: north}]
  - [51, calm]

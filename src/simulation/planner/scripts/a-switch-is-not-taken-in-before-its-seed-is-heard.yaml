# West has heard of the old group's switch. The seed's member has not, and starts on its old data before it reports.
engine: etcd
pools: [1, 1, 1]
authors: 1
settled: true
schedule: 1
backup: true
source: false
maintenance: true
events:
  - [38, {lag: {member: west, seconds: 22, turn: project}}]
  - [39, restore]
  - [56, {cutOff: north}]
  - [70, {recoverGroup: north}]
  - [75, rejoin]
  - [81, calm]

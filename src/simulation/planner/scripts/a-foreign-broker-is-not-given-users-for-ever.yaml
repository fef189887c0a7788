# A broker that the old group restored has other users, which is no reason to authorize again.
engine: etcd
pools: [2, 1, 1]
authors: 1
settled: false
schedule: 3
backup: true
source: false
maintenance: true
events:
  - [45, restore]
  - [47, {draft: {clients: [a]}}]
  - [55, {cutOff: north}]
  - [74, {recoverGroup: north}]
  - [105, calm]

# A recovered group that is asked for new CAs still takes in the broker that the old group replaced.
engine: etcd
pools: [2, 1, 1]
authors: 1
settled: true
schedule: 0
maintenance: true
quick: true
events:
  - [7, {wipe: db-north-0}]
  - [15, {cutOff: east}]
  - [44, {recoverGroup: east}]
  - [47, rotateAuthorities]
  - [54, calm]

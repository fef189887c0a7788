# A broker that joined under the old group does not join again on the same directory.
engine: etcd
pools: [1, 1, 1]
authors: 1
settled: true
schedule: 0
maintenance: true
events:
  - [5, {wipe: db-east-0}]
  - [27, {cutOff: west}]
  - [41, {recoverGroup: west}]
  - [44, rotateAuthorities]
  - [51, calm]

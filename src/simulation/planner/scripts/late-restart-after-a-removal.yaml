# North is cut off with a restart to do, and the others then remove a broker.
engine: etcd
pools: [1, 1, 1]
authors: 1
settled: true
schedule: 0
maintenance: true
quick: true
events:
  - [2, {edit: {clients: [b, a]}}]
  - [14, {edit: {clients: []}}]
  - [33, {wipe: db-west-0}]
  - [34, rotateAuthorities]
  - [39, {cutOff: north}]
  - [53, calm]

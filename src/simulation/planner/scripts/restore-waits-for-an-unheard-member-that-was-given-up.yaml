# A restore from before member recover waits for north, which is lost and has left the spec.
engine: etcd
pools: [1, 1, 1]
authors: 1
settled: true
schedule: 1
backup: true
source: false
maintenance: true
quick: true
events:
  - [13, restore]
  - [22, {removeMember: north}]
  - [31, {recoverGroup: west}]
  - [37, calm]

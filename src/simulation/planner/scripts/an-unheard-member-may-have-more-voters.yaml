# A restore after `member recover` counts on a minority that the old group has added a voter to.
engine: etcd
pools: [2, 2, 1]
authors: 1
settled: true
schedule: 1
backup: true
source: true
maintenance: true
quick: true
events:
  - [5, {deleteNamespace: north}]
  - [25, {createNamespace: north}]
  - [56, {cutOff: west}]
  - [73, {recoverGroup: west}]
  - [80, restore]
  - [93, calm]

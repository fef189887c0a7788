# The last release's format cannot say which accounts a recovery prepares, so after the upgrade it is called off.
engine: etcd
pools: [2, 1, 1]
authors: 1
settled: true
schedule: 1
backup: true
source: true
maintenance: true
quick: true
events:
  - [5, {rebuild: west}]
  - [11, {edit: {clients: [a]}}]
  - [17, {wipe: db-east-0}]
  - [23, {rotateClient: client}]
  - [31, {downgrade: west}]
  - [37, calm]

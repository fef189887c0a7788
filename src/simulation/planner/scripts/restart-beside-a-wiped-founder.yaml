# No voter is restarted while a founder has a permit, with which it may join a second time.
engine: redpanda
pools: [2, 2, 1]
authors: 1
settled: false
schedule: 1173641
events:
  - [13, {restart: db-west-0}]
  - [16, {rebuild: north}]
  - [22, calm]

# A seed's pool takes a template that its pod never gets, and the joiner that follows needs mending.
engine: etcd
pools: [1, 1, 1]
authors: 1
settled: true
schedule: 4043297
backup: true
source: true
quick: true
events:
  - [2, {downgrade: north}]
  - [3, {edit: {image: etcd:v3.6.2-hanging}}]
  - [15, restore]
  - [33, {cutOff: east}]
  - [39, {reconnect: east}]
  - [47, {edit: {image: etcd:v3.6.2-crashing}}]
  - [56, calm]

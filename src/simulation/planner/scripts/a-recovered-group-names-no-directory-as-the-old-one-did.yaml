# Both groups add a broker in their first pass from one record, and the new group's gets a directory of its own.
engine: etcd
pools: [1, 1, 0]
authors: 3
settled: false
schedule: 2
maintenance: true
events:
  - [21, {edit: {pools: [3, 2, 0]}}]
  - [23, {cutOff: north}]
  - [28, {edit: {preferredLeaders: [west, east]}}]
  - [36, {recoverGroup: north}]
  - [44, calm]

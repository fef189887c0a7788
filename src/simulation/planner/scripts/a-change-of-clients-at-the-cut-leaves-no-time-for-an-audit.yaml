# The recovered group lets the shared key in again, so it has no watch of that key to end.
engine: etcd
pools: [1, 1, 1]
authors: 1
settled: true
schedule: 2
maintenance: true
quick: true
events:
  - [8, {edit: {pools: [0, 1, 3]}}]
  - [34, {edit: {pools: [0, 0, 3]}}]
  - [63, {edit: {clients: [b, a]}}]
  - [72, {cutOff: north}]
  - [81, {edit: {sharedClient: false}}]
  - [91, {recoverGroup: north}]
  - [131, calm]

# A recovered group adds a broker, and is recovered again. The first group's Secret lacks that broker.
engine: etcd
pools: [1, 1, 0]
authors: 3
settled: true
schedule: 0
maintenance: true
events:
  - [32, {edit: {pools: [0, 1, 0]}}]
  - [33, {cutOff: east}]
  - [43, {draft: {pools: [0, 2, 0]}}]
  - [44, {reconnect: east}]
  - [44, {cutOff: west}]
  - [55, {update: west}]
  - [56, {recoverGroup: west}]
  - [65, rejoin]
  - [81, {recoverGroup: north}]
  - [104, calm]

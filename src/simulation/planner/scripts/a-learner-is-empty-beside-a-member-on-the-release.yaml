# The record keeps only what the release can read, and the canary's new learner still makes way for the lone voter.
engine: etcd
pools: [1, 0, 0]
authors: 1
settled: false
schedule: 2
events:
  - [8, {draft: {image: etcd:v3.6.1-crashing}}]
  - [23, {mute: east}]
  - [27, {edit: {pools: [1, 3, 0]}}]
  - [33, {cutOff: east}]
  - [41, {unmute: east}]
  - [50, {reconnect: east}]
  - [54, {cutOff: north}]
  - [58, {edit: {image: etcd:v3.6.2}}]
  - [60, {downgrade: east}]
  - [65, {reconnect: north}]
  - [72, deleteAll]
  - [81, calm]

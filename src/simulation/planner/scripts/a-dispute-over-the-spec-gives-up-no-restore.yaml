# Both groups have changed the spec, and only the old one has founded the engine.
engine: etcd
pools: [1, 1, 1]
authors: 1
settled: false
schedule: 2
backup: true
source: true
maintenance: true
quick: true
events:
  - [7, {cutOff: north}]
  - [17, {edit: {pools: [1, 2, 1]}}]
  - [36, {recoverGroup: north}]
  - [62, calm]

# North-0 starts empty while its pod still has the permit, and the engine has no quorum to let it in.
engine: redpanda
pools: [1, 0, 0]
authors: 1
settled: true
schedule: 1621835
events:
  - [49, {draft: {pools: [1, 0, 1]}}]
  - [50, {update: east}]
  - [52, {upgrade: east}]
  - [74, {halt: west}]
  - [84, {wipe: db-north-0}]
  - [89, calm]

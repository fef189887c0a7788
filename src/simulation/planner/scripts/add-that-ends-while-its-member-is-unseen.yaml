# A new identity needs a new pod, even if its member is unseen when the engine admits it.
engine: redpanda
pools: [2, 1, 1]
authors: 1
settled: true
schedule: 1
events:
  - [0, {replace: db-north-0}]
  - [5, {downgrade: north}]
  - [14, calm]

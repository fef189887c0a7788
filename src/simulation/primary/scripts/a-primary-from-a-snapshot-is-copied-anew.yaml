# It starts as a primary, and writes other WAL on the timeline that its standbys have.
pools: [1, 1, 1]
minimum: 2
schedule: 323
events:
  - [24, {snapshot: primary}]
  - [82, {wipe: primary}]

# An order to restart a broken broker ends when it recovers.
engine: redpanda
pools: [1, 1, 1, 1, 1]
authors: 1
settled: false
schedule: 0
events:
  - [12, {edit: {image: redpanda:v25.1.2}}]
  - [13, {downgrade: west}]
  - [32, {edit: {config: {no_such_property: 0}}}]
  - [38, {edit: {pools: [2, 3, 1, 1, 1]}}]
  - [53, {wipe: db-south-0}]
  - [94, {replace: db-east-0}]
  - [137, {wipe: db-south-0}]
  - [141, calm]

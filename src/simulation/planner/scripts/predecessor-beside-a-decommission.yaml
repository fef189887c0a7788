# The vote of a broker that is leaving does not count when a predecessor is stopped.
engine: redpanda
pools: [1, 1, 1, 1, 1]
authors: 5
settled: true
schedule: 3
events:
  - [6, {edit: {pools: [1, 3, 2, 1, 1]}}]
  - [15, {isolate: centre}]
  - [25, {edit: {pools: [2, 3, 2, 1, 1]}}]
  - [34, {replace: db-centre-0}]
  - [68, {removeMember: north}]
  - [75, {edit: {pools: [0, 3, 2, 3, 1]}}]
  - [83, calm]

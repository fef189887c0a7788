# A removal that has been decided on takes over from a restart that the engine holds up.
engine: redpanda
pools: [1, 1, 1, 1, 1]
authors: 5
settled: true
schedule: 2
events:
  - [6, {edit: {pools: [1, 3, 2, 1, 1]}}]
  - [14, {isolate: north}]
  - [16, {halt: south}]
  - [19, {isolate: centre}]
  - [22, {reconnect: north}]
  - [29, {edit: {pools: [2, 3, 2, 1, 1]}}]
  - [38, {replace: db-centre-0}]
  - [75, {removeMember: north}]
  - [82, {edit: {pools: [0, 3, 2, 3, 1]}}]
  - [88, calm]

# A broker that lost its data and has joined with a new id keeps that id.
engine: redpanda
pools: [1, 1, 1, 1, 1]
authors: 5
settled: false
schedule: 7082728
events:
  - [22, {wipe: db-west-0}]
  - [29, {edit: {image: redpanda:v25.1.1-crashing}}]
  - [38, {draft: {pools: [1, 1, 0, 1, 1]}}]
  - [38, {update: south}]
  - [39, {update: west}]
  - [39, {update: north}]
  - [40, {update: east}]
  - [41, {update: centre}]
  - [56, {removeMember: north}]
  - [62, calm]

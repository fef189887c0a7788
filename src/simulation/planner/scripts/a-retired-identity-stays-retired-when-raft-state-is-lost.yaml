# North-0 has left its directory, so only west's data meets the image, also once the record is gone.
engine: redpanda
pools: [2, 1, 1]
authors: 1
settled: true
schedule: 3
quick: true
events:
  - [6, {replace: db-north-0}]
  - [15, loseRaftState]
  - [46, {removeMember: east}]
  - [49, {edit: {pools: [2, 1, 3]}}]
  - [51, deleteAll]
  - [62, {edit: {image: redpanda:v25.1.1-crashing}}]
  - [69, {edit: {pools: [0, 1, 0]}}]
  - [112, loseRaftState]
  - [118, calm]

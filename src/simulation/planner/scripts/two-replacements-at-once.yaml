# A broker that has its data is not given up while another identity has yet to leave.
engine: redpanda
pools: [2, 1, 1]
authors: 1
settled: true
schedule: 0
events:
  - [8, {replace: db-east-0}]
  - [14, {replace: db-north-0}]
  - [23, calm]

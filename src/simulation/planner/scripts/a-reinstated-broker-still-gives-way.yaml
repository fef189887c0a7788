# West-0 has an empty directory by then, and the record must not forget that.
engine: redpanda
pools: [1, 1, 1]
authors: 1
settled: true
schedule: 1
quick: true
events:
  - [16, {halt: west}]
  - [24, {replace: db-west-0}]
  - [37, {edit: {pools: [1, 0, 0]}}]
  - [46, {halt: east}]
  - [52, {edit: {pools: [1, 2, 0]}}]
  - [62, {reconnect: east}]
  - [78, {rebuild: north}]
  - [87, calm]

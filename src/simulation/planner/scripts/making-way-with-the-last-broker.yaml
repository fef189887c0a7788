# No broker is removed to make way for another if none would be left.
engine: redpanda
pools: [1, 1, 0]
authors: 1
settled: true
schedule: 8379440
events:
  - [16, {edit: {image: redpanda:v25.1.1-crashing}}]
  - [19, {halt: east}]
  - [35, killLeader]
  - [40, {edit: {image: redpanda:v25.1.0}}]
  - [44, {edit: {pools: [1, 0, 0]}}]
  - [49, {evict: db-west-0}]
  - [51, {mute: west}]
  - [52, {reconnect: east}]
  - [60, killLeader]
  - [65, {isolate: west}]
  - [97, {reconnect: west}]
  - [104, {replace: db-east-0}]
  - [109, {unmute: west}]
  - [115, {halt: west}]
  - [156, calm]

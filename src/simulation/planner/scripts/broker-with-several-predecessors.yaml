# Of several predecessors of one broker, the dead ones leave without waiting for its successor.
engine: redpanda
pools: [2, 1, 1]
authors: 3
settled: true
schedule: 3037157
events:
  - [15, {halt: west}]
  - [22, {wipe: db-west-0}]
  - [30, {edit: {config: {rpc_server_listen_backlog: 1}}}]
  - [36, {upgrade: east}]
  - [54, {reconnect: west}]
  - [66, {halt: east}]
  - [85, {reconnect: east}]
  - [86, {edit: {image: redpanda:v25.1.1-crashing}}]
  - [97, {isolate: west}]
  - [129, {reconnect: west}]
  - [146, {wipe: db-west-0}]
  - [148, {halt: east}]
  - [149, {evict: db-north-0}]
  - [152, calm]

# Settings that a step may have changed are given again, even if it was called off.
engine: redpanda
pools: [1, 1, 1]
authors: 1
settled: false
schedule: 2
events:
  - [3, deleteAll]
  - [16, {edit: {config: {rpc_server_listen_backlog: 1}}}]
  - [22, {isolate: north}]
  - [32, {reconnect: north}]
  - [41, {edit: {config: {no_such_property: 1}}}]
  - [42, deleteAll]
  - [47, calm]

# No broker is restarted until the one before it is healthy again.
engine: redpanda
pools: [1, 1, 0]
authors: 1
settled: true
schedule: 3
events:
  - [1, {edit: {pools: [1, 1, 3]}}]
  - [87, {edit: {config: {rpc_server_listen_backlog: 1}}}]
  - [95, calm]

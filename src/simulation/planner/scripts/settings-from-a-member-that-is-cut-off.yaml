# A member that is cut off does not apply settings late, which would bring back a key that was removed since.
engine: redpanda
pools: [2, 2, 1]
authors: 1
settled: false
schedule: 3
events:
  - [66, {mute: west}]
  - [67, {edit: {config: {rpc_server_listen_backlog: 1}}}]
  - [74, {edit: {config: {log-level: 0}}}]
  - [80, {cutOff: east}]
  - [94, calm]

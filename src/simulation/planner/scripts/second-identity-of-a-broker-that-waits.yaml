# A second identity keeps its vote after its broker has given the first one up.
engine: redpanda
pools: [1, 1, 1]
authors: 1
settled: true
schedule: 5467670
events:
  - [2, killLeader]
  - [6, {draft: {config: {log-level: 0}}}]
  - [14, {edit: {pools: [1, 2, 3]}}]
  - [27, {edit: {config: {rpc_server_listen_backlog: 0}}}]
  - [31, killLeader]
  - [35, killLeader]
  - [38, {lag: {member: north, seconds: 50, turn: project}}]
  - [76, {lag: {member: north, seconds: 55, turn: project}}]
  - [103, {edit: {pools: [2, 2, 1]}}]
  - [111, killLeader]
  - [115, {wipe: db-north-1}]
  - [116, {edit: {paused: true}}]
  - [131, {wipe: db-north-1}]
  - [184, calm]

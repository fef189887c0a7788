# An order to restart a broken broker spares it if it has been healthy since, though it no longer answers.
engine: etcd
pools: [1, 1, 1]
authors: 1
settled: true
schedule: 2563
backup: true
events:
  - [3, {edit: {pools: [3, 1, 1]}}]
  - [20, {edit: {config: {max-txn-ops: 0}}}]
  - [48, {removeMember: north}]
  - [61, {wipe: db-west-0}]
  - [66, restore]
  - [77, callOffRestore]
  - [84, {mute: east}]
  - [91, calm]

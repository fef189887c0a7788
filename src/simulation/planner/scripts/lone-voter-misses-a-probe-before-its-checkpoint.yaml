# Its restart must wait for the checkpoint, though nobody could take one just then.
engine: etcd
pools: [1, 1, 0]
authors: 1
settled: false
schedule: 1
events:
  - [14, {replace: db-east-0}]
  - [18, {edit: {config: {max-wals: 1}}}]
  - [39, {halt: west}]
  - [72, calm]

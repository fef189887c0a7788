# It can prove no template, and the broker that would mend the quorum waits for that.
engine: etcd
pools: [2, 2, 1]
authors: 1
settled: true
schedule: 2
quick: true
events:
  - [7, {edit: {image: etcd:v3.6.0-hanging}}]
  - [16, {deleteNamespace: west}]
  - [23, {edit: {config: {max-txn-ops: 0}}}]
  - [29, calm]

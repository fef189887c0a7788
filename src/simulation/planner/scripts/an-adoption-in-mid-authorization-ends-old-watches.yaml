# An engine that is deleted while it is given its clients may have any of them, and the next spec may shut one out.
engine: etcd
pools: [2, 2, 1]
authors: 1
settled: true
schedule: 0
maintenance: true
events:
  - [17, {edit: {clients: [a]}}]
  - [24, {edit: {sharedClient: false}}]
  - [26, deleteAll]
  - [35, calm]

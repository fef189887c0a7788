# A restore is finished though a member goes back to a version that cannot read it.
engine: etcd
pools: [2, 2, 1]
authors: 1
settled: true
schedule: 118
backup: true
events:
  - [1, restore]
  - [8, {downgrade: west}]
  - [17, calm]

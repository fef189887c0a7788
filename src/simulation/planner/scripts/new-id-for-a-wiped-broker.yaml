# An engine may give a broker that came back empty a new id of its own accord.
engine: redpanda
pools: [1, 1, 1, 1, 1]
authors: 1
settled: false
schedule: 674
events:
  - [18, {wipe: db-centre-0}]
  - [24, calm]

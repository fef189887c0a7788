# A replacement whose predecessor still runs must not keep out the broker whose vote it needs.
engine: redpanda
pools: [1, 1, 1, 1, 1]
authors: 1
settled: true
schedule: 2
events:
  - [6, {replace: db-north-0}]
  - [12, {wipe: db-centre-0}]
  - [20, calm]

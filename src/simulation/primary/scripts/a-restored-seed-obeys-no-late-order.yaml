# One of the old engine's would be its first, and it would refuse all of the new one's.
pools: [1, 1, 1]
minimum: 3
schedule: 200329
events:
  - [5, {minimum: 1}]
  - [13, {cutBroker: [{other: 4}, 114]}]
  - [145, {restore: 78}]

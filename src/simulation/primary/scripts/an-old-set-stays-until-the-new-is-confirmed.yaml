# The primary dies while its sync set changes.
pools: [1, 1, 1]
minimum: 2
schedule: 34
rule: 10
events:
  - [1, {switchover: {other: 3}}]
  - [29, {switchover: {other: 4}}]
  - [138, roll]
  - [182, {cutBroker: [{other: 3}, 87]}]
  - [272, {killContainer: [primary, 64]}]

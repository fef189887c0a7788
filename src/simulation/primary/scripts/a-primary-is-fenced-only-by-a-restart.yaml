# A standby that has not heard of a switchover could go on acknowledging.
pools: [1, 1, 1]
minimum: 2
schedule: 7265
rule: 7
events:
  - [0, {switchover: {other: 1}}]
  - [5, {cutOperator: [{other: 1}, 60]}]
  - [13, {cutBroker: [{other: 2}, 10]}]

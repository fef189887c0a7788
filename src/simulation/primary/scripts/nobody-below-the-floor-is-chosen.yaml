# A second failover does not choose a standby that lacks older commits.
pools: [1, 1, 0]
minimum: 1
schedule: 54
rule: 8
events:
  - [73, roll]
  - [124, {cutBroker: [{other: 3}, 57]}]
  - [215, {cutBroker: [primary, 27]}]

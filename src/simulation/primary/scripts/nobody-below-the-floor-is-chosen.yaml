# A second failover does not choose a standby that lacks older commits.
pools: [1, 1, 1]
minimum: 2
schedule: 64
rule: 8
events:
  - [31, {isolate: [primary, 10]}]
  - [188, {cutOperator: [{other: 4}, 32]}]
  - [217, {cutBroker: [primary, 96]}]
  - [235, {onPromotion: [2, {deletePod: primary}]}]
  - [239, {stall: [primary, 27]}]
  - [256, {isolate: [primary, 100]}]

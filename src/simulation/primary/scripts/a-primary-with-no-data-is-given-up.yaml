# A primary that is wiped before any standby has followed it ends in a failover, and status asks for a person.
pools: [1, 1, 0]
minimum: 2
schedule: 307171
events:
  - [99, {switchover: {other: 4}}]
  - [143, {onPromotion: [1, {stall: [primary, 31]}]}]
  - [161, {onPromotion: [0, {killServer: primary}]}]
  - [175, {onPromotion: [2, {cutBroker: [primary, 7]}]}]
  - [176, {switchover: {other: 1}}]
  - [203, {switchover: {other: 4}}]
  - [204, roll]
  - [230, {stopOperator: [primary, 17]}]
  - [283, {wipe: primary}]

# Two promotions from the same timeline do not take the same next one.
pools: [1, 1, 1]
minimum: 2
schedule: 146
rule: 2
events:
  - [6, {isolate: [primary, 8]}]
  - [8, roll]
  - [15, {onPromotion: [0, {cutBroker: [primary, 73]}]}]
  - [32, {cutBroker: [primary, 8]}]
  - [91, {cutOperator: [primary, 52]}]
  - [175, {switchover: {other: 2}}]

# Two promotions from the same timeline do not take the same next one.
pools: [1, 1, 1]
minimum: 2
schedule: 81
rule: 2
events:
  - [44, {onPromotion: [4, {cutBroker: [{other: 3}, 96]}]}]
  - [77, {onPromotion: [2, {cutBroker: [primary, 39]}]}]
  - [110, {switchover: {other: 1}}]
  - [111, {slow: [{other: 2}, 6]}]
  - [115, roll]

# It cannot be healthy before one has joined.
pools: [1, 1, 1]
minimum: 2
schedule: 81
events:
  - [83, {onPromotion: [2, {slow: [primary, 1]}]}]
  - [111, {switchover: {other: 2}}]
  - [114, {killContainer: [primary, 5]}]
  - [181, roll]
  - [255, {restore: 48}]

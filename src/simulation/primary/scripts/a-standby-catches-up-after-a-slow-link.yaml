# The link is still slow when the engine comes to rest.
pools: [2, 2, 0]
minimum: 2
schedule: 6108144
events:
  - [45, {scale: [2, 2]}]
  - [249, roll]
  - [276, {stopOperator: [{other: 2}, 24]}]
  - [289, {onPromotion: [5, {slow: [{other: 1}, 116]}]}]

# A primary is cut off just as it is promoted.
pools: [1, 1, 1]
minimum: 2
schedule: 29
rule: 9
events:
  - [65, {onPromotion: [3, {isolate: [primary, 99]}]}]
  - [76, roll]
  - [174, {scale: [0, 2]}]
  - [241, {onPromotion: [5, {halt: [{other: 1}, 32]}]}]

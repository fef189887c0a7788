# A broker that missed a timeline does not look as if it had it.
pools: [1, 1, 1, 1]
minimum: 2
schedule: 8
rule: 3
events:
  - [262, {onPromotion: [6, {wipe: primary}]}]
  - [273, {onPromotion: [7, {isolate: [primary, 14]}]}]
  - [278, {switchover: {other: 2}}]

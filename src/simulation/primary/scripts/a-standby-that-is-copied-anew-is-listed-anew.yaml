# With its former copy listed, no set that needs it is ever confirmed, and a rollout goes round for ever.
pools: [1, 1, 1]
minimum: 2
schedule: 825334
events:
  - [59, {killContainer: [primary, 65]}]
  - [90, {scale: [2, 2]}]
  - [166, {onPromotion: [5, {wipe: {other: 4}}]}]
  - [216, {isolate: [primary, 120]}]
  - [225, roll]
  - [229, killLeader]
  - [246, {killContainer: [{other: 4}, 38]}]
  - [273, {killContainer: [primary, 20]}]
  - [284, {replace: {other: 4}}]
  - [288, {stall: [primary, 32]}]

# The standby that had the last commits comes back from an older snapshot.
pools: [1, 1, 1]
minimum: 2
schedule: 2721
rule: 5
events:
  - [0, {snapshot: {other: 1}}]
  - [1, {slow: [{other: 2}, 60]}]
  - [30, {killContainer: [primary, 120]}]
  - [34, {wipe: {other: 1}}]

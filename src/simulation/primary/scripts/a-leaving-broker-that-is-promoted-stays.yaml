# Nobody could remove it, and nobody could join while it was leaving.
pools: [1, 1, 0]
minimum: 1
schedule: 100167
events:
  - [45, {halt: [{other: 3}, 28]}]
  - [80, {replace: primary}]
  - [132, {wipe: primary}]

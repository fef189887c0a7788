# The only broker that is left for `recover` is leaving, and never had the data.
pools: [1, 1, 0]
minimum: 1
schedule: 326749
events:
  - [18, {replace: {other: 2}}]
  - [21, {killContainer: [{other: 2}, 52]}]
  - [71, {replace: {other: 3}}]
  - [85, roll]
  - [99, {replace: {other: 4}}]
  - [102, {wipe: primary}]
  - [220, recover]

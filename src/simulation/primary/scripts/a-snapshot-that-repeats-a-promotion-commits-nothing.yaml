# It comes back cut off, with its order to lead and none of that timeline's commits. No standby follows it any more.
pools: [1, 1, 1]
minimum: 1
schedule: 1222039
events:
  - [12, {replace: primary}]
  - [27, {snapshot: primary}]
  - [36, {wipe: {other: 4}}]
  - [110, {halt: [{other: 4}, 108]}]
  - [126, {minimum: 2}]
  - [190, {isolate: [primary, 26]}]
  - [194, {wipe: primary}]
  - [195, {halt: [{other: 3}, 5]}]
  - [222, {isolate: [primary, 32]}]

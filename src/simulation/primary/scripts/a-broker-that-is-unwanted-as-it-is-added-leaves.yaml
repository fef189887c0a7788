# Its id is known from the start, so its joining needs no calling off.
pools: [1, 1, 0]
minimum: 1
schedule: 100065
events:
  - [32, {halt: [primary, 41]}]
  - [196, {halt: [{other: 1}, 12]}]
  - [199, {wipe: {other: 2}}]
  - [224, {scale: [0, 0]}]

# The standbys wait for its pool to prove the image, so it cannot be the last.
pools: [1, 1, 1]
minimum: 2
schedule: 101411
events:
  - [12, {killContainer: [primary, 15]}]
  - [31, {killContainer: [primary, 6]}]
  - [44, {stall: [primary, 7]}]
  - [236, roll]
  - [262, {halt: [{other: 2}, 1]}]
  - [267, {halt: [primary, 4]}]
  - [280, roll]

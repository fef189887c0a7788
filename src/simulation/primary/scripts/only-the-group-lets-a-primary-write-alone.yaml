# A primary that has lost its standbys waits.
pools: [2, 2, 0]
minimum: 2
schedule: 5
rule: 11
events:
  - [9, {isolate: [{other: 1}, 34]}]

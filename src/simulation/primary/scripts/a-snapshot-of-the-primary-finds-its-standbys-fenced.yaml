# A standby has its order to fence, and its receiver has yet to stop. The snapshot is put back only after that.
pools: [1, 1, 1, 1]
minimum: 2
schedule: 6110114
events:
  - [178, {snapshot: primary}]
  - [182, {wipe: primary}]

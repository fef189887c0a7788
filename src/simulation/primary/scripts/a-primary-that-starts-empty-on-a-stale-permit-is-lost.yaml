# Its pod's files still have the permit, so it does not end for want of data. Status must say that the data is gone.
pools: [2, 0, 0]
minimum: 2
schedule: 1105272
events:
  - [11, {cutBroker: [primary, 117]}]
  - [36, {halt: [primary, 40]}]
  - [119, {wipe: primary}]

# A broker is killed in the middle of its rewind, and is later asked to lead.
pools: [1, 1, 1]
minimum: 2
schedule: 3249
rule: 12
events:
  - [0, {cutBroker: [primary, 36]}]
  - [37, {killContainer: [{other: 2}, 1]}]
  - [87, {switchover: {other: 2}}]

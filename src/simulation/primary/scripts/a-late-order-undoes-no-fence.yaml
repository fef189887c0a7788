# A late "follow" does not take a broker back to the old primary.
pools: [1, 1, 1]
minimum: 2
schedule: 5129
rule: 1
events:
  - [0, {cutOperator: [primary, 200]}]
  - [1, {cutBroker: [primary, 18]}]
  - [30, {stopOperator: [primary, 120]}]

# The link to the old primary comes back while the standbys detach.
pools: [1, 1, 1]
minimum: 2
schedule: 657
rule: 4
events:
  - [0, {cutOperator: [primary, 80]}]
  - [1, {cutBroker: [primary, 16]}]

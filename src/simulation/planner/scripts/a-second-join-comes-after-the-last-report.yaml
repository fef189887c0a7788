# An unseen founder is wiped, and joins again just as a restart is ordered. The member's own check holds that back.
engine: redpanda
pools: [1, 1, 1, 1, 1]
authors: 1
settled: false
schedule: 6103798
events:
  - [10, {halt: west}]
  - [14, {isolate: centre}]
  - [16, {edit: {image: redpanda:v25.1.2}}]
  - [17, {isolate: north}]
  - [20, {reconnect: centre}]
  - [21, {reconnect: west}]
  - [57, {cutOff: south}]
  - [61, {rebuild: north}]
  - [72, {edit: {pools: [1, 2, 1, 1, 1]}}]
  - [87, {wipe: db-south-0}]
  - [93, calm]

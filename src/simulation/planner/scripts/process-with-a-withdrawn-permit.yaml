# A process that started with a permit is stopped once the permit is withdrawn.
engine: redpanda
pools: [1, 1, 0]
authors: 3
settled: true
schedule: 1
events:
  - [1, {edit: {pools: [2, 1, 0]}}]
  - [62, {edit: {pools: [3, 1, 0]}}]
  - [67, {halt: west}]
  - [73, {edit: {pools: [2, 1, 0]}}]
  - [90, {reconnect: west}]
  - [101, {edit: {pools: [3, 1, 0]}}]
  - [111, {edit: {pools: [0, 1, 0]}}]
  - [120, calm]

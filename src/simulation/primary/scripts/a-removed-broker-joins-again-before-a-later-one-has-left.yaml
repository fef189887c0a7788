# East-1 keeps the StatefulSet at two, so nothing but a restart ends the old pod of east-0.
pools: [2, 2, 0]
minimum: 1
schedule: 1812130
events:
  - [10, roll]
  - [45, {scale: [2, 2]}]
  - [49, {scale: [0, 0]}]
  - [70, {cutBroker: [{other: 4}, 35]}]
  - [89, {slow: [{other: 1}, 114]}]
  - [107, roll]
  - [118, {isolate: [primary, 15]}]
  - [137, {halt: [{other: 3}, 5]}]
  - [160, {stall: [primary, 117]}]
  - [176, {isolate: [primary, 29]}]
  - [178, {halt: [{other: 4}, 3]}]
  - [221, {halt: [primary, 6]}]
  - [238, {scale: [0, 2]}]

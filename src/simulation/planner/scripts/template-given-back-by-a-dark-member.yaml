# A template is held back until the member that gave it back has confirmed that.
engine: redpanda
pools: [2, 1, 1]
authors: 1
settled: true
schedule: 7257633
events:
  - [5, {replace: db-west-0}]
  - [14, {lag: {member: east, seconds: 42, turn: replicate}}]
  - [18, {edit: {pools: [2, 1, 3]}}]
  - [22, {edit: {image: redpanda:v25.1.0-crashing}}]
  - [27, {cutOff: north}]
  - [50, {halt: west}]
  - [58, {reconnect: north}]
  - [66, {evict: db-west-0}]
  - [84, {isolate: north}]
  - [91, {evict: db-north-1}]
  - [99, {reconnect: west}]
  - [117, calm]

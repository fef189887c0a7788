# The canary's only new pod was a newcomer that needed a quorum, and the broker that the quorum needed waited for the canary.
engine: redpanda
pools: [1, 1, 1]
authors: 1
settled: false
schedule: 6617890
quick: true
events:
  - [17, {edit: {image: redpanda:v25.1.1-hanging}}]
  - [18, deleteAll]
  - [28, {draft: {pools: [1, 1, 3]}}]
  - [40, {wipe: db-west-0}]
  - [56, {apply: north}]
  - [133, {evict: db-west-0}]
  - [142, calm]

# West is recovered twice, and has nothing in its log of what the first recovered group took in.
engine: etcd
pools: [1, 1, 1]
authors: 1
settled: true
schedule: 712147
maintenance: true
quick: true
events:
  - [8, {cutOff: west}]
  - [13, {edit: {clients: [b, a]}}]
  - [24, {lag: {member: west, seconds: 58, turn: plan}}]
  - [25, {recoverGroup: west}]
  - [32, {cutOff: west}]
  - [39, rejoin]
  - [45, {recoverGroup: west}]
  - [53, calm]

# A broker that has no pod when its pool takes a new template is the one that tries it.
engine: redpanda
pools: [2, 2, 1]
authors: 1
settled: true
schedule: 1
events:
  - [7, {deleteNamespace: north}]
  - [12, {edit: {image: redpanda:v25.1.2}}]
  - [21, {replace: db-east-1}]
  - [45, calm]

apiVersion: v2
name: stretchplane
description: Runs one stateful system across several Kubernetes clusters, and survives the loss of any one
type: application
version: 0.2.0
appVersion: "0.2.0"
# The suffix admits the versions of managed clusters, such as 1.30.5-gke.1.
kubeVersion: ">=1.30.0-0"
keywords: [operator, multicluster, raft, etcd]
annotations:
  licenses: Apache-2.0

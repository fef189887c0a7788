//! What a segment of etcd's changes holds.

tonic::include_proto!("stretchplane.archive");

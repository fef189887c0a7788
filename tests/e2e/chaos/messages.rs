//! As much of etcd's v3 API as the clients need. The numbers of the fields are etcd's.

use prost::Message;

#[derive(Clone, PartialEq, Message)]
pub struct Header {
    #[prost(int64, tag = "3")]
    pub revision: i64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Pair {
    #[prost(string, tag = "1")]
    pub key: String,
    #[prost(int64, tag = "3")]
    pub mod_revision: i64,
    #[prost(string, tag = "5")]
    pub value: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct Range {
    #[prost(string, tag = "1")]
    pub key: String,
    #[prost(string, tag = "2")]
    pub end: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct Found {
    #[prost(message, required, tag = "1")]
    pub header: Header,
    #[prost(message, repeated, tag = "2")]
    pub pairs: Vec<Pair>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Put {
    #[prost(string, tag = "1")]
    pub key: String,
    #[prost(string, tag = "2")]
    pub value: String,
    #[prost(int64, tag = "3")]
    pub lease: i64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Compare {
    #[prost(int32, tag = "2")]
    pub target: i32,
    #[prost(string, tag = "3")]
    pub key: String,
    #[prost(int64, optional, tag = "6")]
    pub mod_revision: Option<i64>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Operation {
    #[prost(message, required, tag = "2")]
    pub put: Put,
}

#[derive(Clone, PartialEq, Message)]
pub struct Txn {
    #[prost(message, repeated, tag = "1")]
    pub compare: Vec<Compare>,
    #[prost(message, required, tag = "2")]
    pub success: Operation,
}

#[derive(Clone, PartialEq, Message)]
pub struct Outcome {
    #[prost(message, required, tag = "1")]
    pub header: Header,
    #[prost(bool, tag = "2")]
    pub succeeded: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct Number {
    #[prost(int64, tag = "1")]
    pub number: i64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Lease {
    #[prost(int64, tag = "2")]
    pub id: i64,
    #[prost(int64, tag = "3")]
    pub ttl: i64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Member {
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(bool, tag = "5")]
    pub is_learner: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct Members {
    #[prost(message, repeated, tag = "2")]
    pub members: Vec<Member>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Create {
    #[prost(string, tag = "1")]
    pub key: String,
    #[prost(string, tag = "2")]
    pub end: String,
    #[prost(int64, tag = "3")]
    pub start: i64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Watch {
    #[prost(message, required, tag = "1")]
    pub create: Create,
}

#[derive(Clone, PartialEq, Message)]
pub struct Event {
    #[prost(bool, tag = "1")]
    pub is_delete: bool,
    #[prost(message, required, tag = "2")]
    pub pair: Pair,
}

#[derive(Clone, PartialEq, Message)]
pub struct News {
    #[prost(int64, tag = "5")]
    pub compacted: i64,
    #[prost(message, repeated, tag = "11")]
    pub events: Vec<Event>,
}

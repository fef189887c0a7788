//! bbolt's file format, in which etcd keeps its database: named buckets, each a B+ tree of pages.
//!
//! The crates for it map the file into memory, which takes `unsafe`, and trust what they find there.
//! We need only to read a file in order, and to write one in order. Numbers are little-endian, as on
//! every platform that etcd fully supports.

mod layout;
mod reader;
#[cfg(test)]
mod tests;
mod writer;

pub use reader::{Node, Reader};
pub use writer::Writer;

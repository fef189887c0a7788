//! The sizes and marks that the reader and the writer share.

use std::hash::Hasher;

pub const MAGIC: u32 = 0xED0C_DAED;
pub const VERSION: u32 = 2;

/// A page begins with its id (8 bytes), its kind (2), its count of elements (2), and the count of
/// further pages that it runs over (4).
pub const PAGE_HEADER: usize = 16;
pub const BRANCH: u16 = 0x01;
pub const LEAF: u16 = 0x02;
pub const META: u16 = 0x04;
pub const FREE_LIST: u16 = 0x10;

/// In a leaf: flags, where its key is counted from itself, the key's size and the value's, 4 bytes
/// each. In a branch: where its key is, the key's size, and 8 bytes for the child's id.
pub const ELEMENT: usize = 16;
/// The flag of a leaf's element whose value is a bucket.
pub const BUCKET: u32 = 0x01;

/// After a meta page's header: the magic, the version, the page size and flags (4 bytes each), and the
/// root bucket's page and sequence, the free list, the count of pages and the transaction (8 each).
pub const META_FIELDS: usize = 56;

/// It follows those fields.
pub fn checksum(fields: &[u8]) -> u64 {
    let mut hash = fnv::FnvHasher::default();
    hash.write(fields);
    hash.finish()
}

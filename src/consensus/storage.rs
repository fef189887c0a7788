//! Where a member keeps its state: one head that is swapped, and chunks that never change.
//!
//! An implementation moves opaque bytes and never retries. Deadlines, retries and the meaning of
//! the bytes are the caller's.

use bytes::Bytes;

/// Any failure but a lost swap. The call may have taken effect, or may still do so.
pub type StorageError = Box<dyn std::error::Error + Send + Sync>;

/// Every read must be linearizable: never served from a cache.
pub trait Storage: Send + Sync + 'static {
    fn read_head(&self) -> impl Future<Output = Result<Option<StoredHead>, StorageError>> + Send;

    /// Replaces the head if it is at `expected`, or with `None` creates it if there is none.
    fn swap_head(
        &self,
        expected: Option<&HeadVersion>,
        bytes: Bytes,
    ) -> impl Future<Output = Result<Swap, StorageError>> + Send;

    /// Succeeds too if the chunk exists, since a name is never used for other bytes.
    /// A name is at most 40 lower-case letters, digits and '-'.
    fn create_chunk(
        &self,
        name: &str,
        bytes: Bytes,
    ) -> impl Future<Output = Result<(), StorageError>> + Send;

    fn read_chunk(
        &self,
        name: &str,
    ) -> impl Future<Output = Result<Option<Bytes>, StorageError>> + Send;

    /// The names of all chunks, as they were given to [`Self::create_chunk`].
    fn list_chunks(&self) -> impl Future<Output = Result<Vec<String>, StorageError>> + Send;

    /// Succeeds too if there is no such chunk.
    fn delete_chunk(&self, name: &str) -> impl Future<Output = Result<(), StorageError>> + Send;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredHead {
    pub version: HeadVersion,
    pub bytes: Bytes,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HeadVersion {
    /// Differs once the head has been deleted and created again, as a restored backup is.
    pub uid: String,
    /// Differs after every write.
    pub resource_version: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Swap {
    Done(HeadVersion),
    /// The head was not as expected: changed, deleted, or already there.
    Conflict,
}

/// A call of [`Storage`], as data. Each is safe to make twice.
#[derive(Clone, Debug)]
pub enum StorageCall {
    ReadHead,
    SwapHead(Option<HeadVersion>, Bytes),
    CreateChunk(String, Bytes),
    ReadChunk(String),
    ListChunks,
    DeleteChunk(String),
}

#[derive(Clone, Debug)]
pub enum Completion {
    Head(Option<StoredHead>),
    Swapped(Swap),
    Created,
    Chunk(Option<Bytes>),
    Listed(Vec<String>),
    Deleted,
    /// The operation may have taken effect, or may still do so.
    Failed(String),
}

impl StorageCall {
    /// Sweeping has a lane of its own, so that no write ever waits for it.
    pub fn is_sweep(&self) -> bool {
        matches!(self, Self::ListChunks | Self::DeleteChunk(_))
    }
}

//! Proves a snapshot whole. It is etcd's database, followed by the SHA-256 of that database.

use std::io::{self, Write};

use sha2::{Digest, Sha256};

const DIGEST_BYTES: usize = 32;

/// Passes all that is written on to `W`, and hashes all but the last bytes.
pub struct Digested<W> {
    output: W,
    hash: Sha256,
    tail: Vec<u8>,
    bytes: u64,
}

impl<W> Digested<W> {
    pub fn new(output: W) -> Self {
        Self {
            output,
            hash: Sha256::new(),
            tail: Vec::new(),
            bytes: 0,
        }
    }

    /// Returns the snapshot's size too.
    pub fn finish(self) -> Result<(W, u64), &'static str> {
        // A database is a whole number of pages.
        if self.bytes % 512 != DIGEST_BYTES as u64 {
            return Err(
                "it does not end in etcd's digest, so it is truncated, or is a copy of \
                        member/snap/db and not from `etcdctl snapshot save`",
            );
        }
        if self.hash.finalize()[..] != self.tail {
            return Err("its bytes do not match the digest at its end");
        }
        Ok((self.output, self.bytes))
    }
}

impl<W: Write> Write for Digested<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.output.write_all(bytes)?;
        self.bytes += bytes.len() as u64;
        self.tail.extend_from_slice(bytes);
        let body = self.tail.len().saturating_sub(DIGEST_BYTES);
        self.hash.update(self.tail.drain(..body));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.output.flush()
    }
}

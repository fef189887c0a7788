//! What etcd keeps in its database file, which has been the same from 3.0 on.
//!
//! `etcdutl snapshot status` can understate the revision, and tells none of the rest. Starting an
//! etcd to ask it would let short leases end, and so change the data.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::Path;

use anyhow::Context;
use bytes::Bytes;
use prost::Message;

use super::bolt::{Node, Reader};
use crate::backup::agent::directories::Findings;
use crate::engine::Version;
use crate::engine::etcd::proto::{KeyValue, StoredLease};

/// Its place in a data directory.
pub const FILE: &str = "member/snap/db";

/// Every write that is not compacted, by its [`Position`].
pub const KEYS: &str = "key";
/// Each [`StoredLease`], by its id.
pub const LEASES: &str = "lease";
pub const ALARMS: &str = "alarm";
pub const AUTH: &str = "auth";
/// In [`AUTH`].
pub const AUTH_ENABLED: &str = "authEnabled";
/// Each by its name.
pub const USERS: &str = "authUsers";
pub const ROLES: &str = "authRoles";
pub const META: &str = "meta";
/// In [`META`], each with a [`Position`]. etcd's revision is never below them.
pub const COMPACTIONS: [&str; 2] = ["finishedCompactRev", "scheduledCompactRev"];

pub struct Database {
    reader: Reader,
    buckets: BTreeMap<Bytes, Node>,
    pub revision: i64,
}

/// A write's revision, and its place among the writes of that revision.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position(pub i64, pub i64);

/// A put, or a delete, which has only its key.
pub struct Write {
    pub position: Position,
    pub is_delete: bool,
    pub entry: KeyValue,
}

impl Position {
    pub fn to_bytes(self) -> Vec<u8> {
        [&self.0.to_be_bytes()[..], b"_", &self.1.to_be_bytes()].concat()
    }

    /// Also says whether it is marked as a delete's.
    fn parse(bytes: &[u8]) -> io::Result<(Self, bool)> {
        let parse = || {
            let (revision, rest) = bytes.split_first_chunk()?;
            let (place, mark) = rest.strip_prefix(b"_")?.split_first_chunk()?;
            let position = Self(i64::from_be_bytes(*revision), i64::from_be_bytes(*place));
            Some((position, mark == b"t"))
        };
        parse().ok_or_else(|| invalid("it has a key that is no revision"))
    }
}

impl Database {
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let file = File::open(path).with_context(|| format!("cannot open {}", path.display()))?;
        Ok(Self::read(file)?)
    }

    pub fn read(file: File) -> io::Result<Self> {
        let reader = Reader::open(file)?;
        let buckets = BTreeMap::from_iter(reader.buckets()?);
        let keys = buckets.get(KEYS.as_bytes());
        let newest =
            reader.last_key(keys.ok_or_else(|| invalid("it is not a database of etcd's"))?)?;
        let mut database = Self {
            reader,
            buckets,
            revision: 1,
        };
        // If the last write was a delete and is compacted, only the compaction tells of it.
        let [finished, scheduled] = COMPACTIONS.map(|key| database.get(META, key));
        for position in [newest, finished?, scheduled?].into_iter().flatten() {
            let (Position(revision, _), _) = Position::parse(&position)?;
            database.revision = database.revision.max(revision);
        }
        Ok(database)
    }

    /// The series that all its brokers ran. `None` if they had yet to agree on one.
    pub fn version(&self) -> io::Result<Option<Version>> {
        let version = self.get("cluster", "clusterVersion")?;
        Ok(version.and_then(|text| Version::parse(&String::from_utf8_lossy(&text))))
    }

    pub fn has_authentication(&self) -> io::Result<bool> {
        Ok(self
            .get(AUTH, AUTH_ENABLED)?
            .is_some_and(|flag| *flag == [1]))
    }

    pub fn bucket_names(&self) -> impl Iterator<Item = &Bytes> {
        self.buckets.keys()
    }

    pub fn entries(
        &self,
        bucket: &[u8],
    ) -> impl Iterator<Item = io::Result<(Bytes, Bytes)>> + use<'_> {
        (self.buckets.get(bucket).into_iter()).flat_map(|bucket| self.reader.entries(bucket))
    }

    /// The oldest first.
    pub fn writes(&self) -> impl Iterator<Item = io::Result<Write>> {
        self.entries(KEYS.as_bytes()).map(|entry| {
            let (position, value) = entry?;
            let (position, is_delete) = Position::parse(&position)?;
            Ok(Write {
                position,
                is_delete,
                entry: KeyValue::decode(value)?,
            })
        })
    }

    /// The seconds for which each was granted, by its id.
    pub fn leases(&self) -> io::Result<BTreeMap<i64, i64>> {
        let leases = self.entries(LEASES.as_bytes()).map(|entry| {
            let StoredLease { id, ttl } = StoredLease::decode(entry?.1)?;
            Ok((id, ttl))
        });
        leases.collect()
    }

    /// For the small buckets.
    fn get(&self, bucket: &str, key: &str) -> io::Result<Option<Bytes>> {
        let mut entries = self.entries(bucket.as_bytes());
        let found = entries
            .find(|entry| entry.as_ref().is_err() || matches!(entry, Ok((name, _)) if name == key));
        Ok(found.transpose()?.map(|(_, value)| value))
    }
}

fn invalid(why: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why)
}

pub fn inspect(directory: &Path) -> Findings {
    let file = directory.join(FILE);
    Findings {
        // A running etcd may reuse a page between our reads of it.
        revision: (0..3).find_map(|_| Some(Database::open(&file).ok()?.revision)),
        timeline: None,
        // etcd holds a lock on its database for as long as it runs.
        is_running: File::open(&file).is_ok_and(|it| it.try_lock_shared().is_err()),
        keystone: file,
    }
}

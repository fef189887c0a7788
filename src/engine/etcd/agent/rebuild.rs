//! Makes a data directory from a snapshot and the changes after it, with no etcd running.
//!
//! A restored engine has no history, so its database is just the last write of each key that exists.
//! A first pass over the snapshot and the changes finds those writes, and a second copies them.
//!
//! Making each change again in an etcd would not do. That refuses some transactions that it has
//! itself made, such as a million deletes; it lets leases end meanwhile; and it needs a broker's
//! memory and disk for a history that is then thrown away.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fs;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, ensure};
use bytes::Bytes;
use futures::executor::block_on_stream;
use prost::Message;
use sha2::{Digest, Sha256};

use super::accounts::{self, Entries};
use super::bolt::Writer;
use super::changes::{Edit, Segment};
use super::database::{self, ALARMS, COMPACTIONS, Database, KEYS, LEASES, META, Position, Write};
use super::programs::{Founder, Programs};
use crate::api::Accounts;
use crate::backup::agent::volume::{LOG_BYTES, Output, Room, Workspace};
use crate::backup::store::Changes;
use crate::engine::etcd::proto::{KeyValue, StoredLease};

/// For a lease that had ended before an agent could ask how long it was.
const UNKNOWN_TTL: i64 = 60;
/// About this much lies between two of [`Rebuilt::boundaries`], with each key counted as 1 KiB more.
const RANGE_BYTES: usize = 512 << 10;

pub struct Rebuild {
    pub snapshot: Database,
    /// From the snapshot's revision to `revision`.
    pub changes: Option<Changes>,
    pub revision: i64,
    /// The revision that an etcd begins at. All below it is compacted.
    pub first_revision: i64,
    /// Only keys with one of these are kept. The empty one keeps all.
    pub prefixes: Vec<Bytes>,
    /// These take the place of the snapshot's.
    pub accounts: Option<Accounts>,
}

pub struct Rebuilt {
    pub directory: PathBuf,
    /// Of its database.
    pub bytes: u64,
    /// The seconds for which each lease was granted.
    pub leases: BTreeMap<i64, i64>,
    /// Those among them whose length is a guess.
    pub guessed: BTreeSet<i64>,
    /// Keys that divide the others into ranges which are small enough to ask an etcd for.
    pub boundaries: BTreeSet<Bytes>,
}

/// What a key's last write has made of it.
#[derive(Clone, Copy)]
struct Live {
    /// Counts the writes before that one.
    index: u64,
    create_revision: i64,
    version: i64,
    lease: i64,
}

/// By the digest of each key, since a key can be long. A hash table would need half as much again as it grows.
type Index = BTreeMap<[u8; 16], Live>;

enum Item {
    Write(Write),
    LeaseTtls(HashMap<i64, i64>),
}

impl Rebuild {
    pub async fn run(
        self,
        programs: &Programs,
        founder: &Founder<'_>,
        workspace: &Workspace,
    ) -> anyhow::Result<Rebuilt> {
        programs.check_can_open(self.snapshot.version()?)?;
        ensure!(
            self.snapshot.revision <= self.revision,
            "the snapshot is past revision {}",
            self.revision
        );

        // etcd's own program makes the log and the membership. It needs none of the keys for that.
        let (skeleton, directory) = (
            workspace.path.join("skeleton.db"),
            workspace.path.join("data"),
        );
        let _ = fs::remove_dir_all(&directory);
        workspace.room.check(LOG_BYTES)?;
        let mut writer = Writer::new(workspace.room.create(&skeleton)?)?;
        let accounts = (self.accounts.as_ref()).map(|it| accounts::buckets(&self.snapshot, it));
        let replaced = accounts.transpose()?.into_iter().flatten().collect();
        copy_all_but_the_data(&self.snapshot, &mut writer, replaced)?;
        [KEYS, LEASES]
            .into_iter()
            .try_for_each(|name| writer.bucket(name).finish())?;
        writer.finish()?.finish()?;
        programs.restore(&skeleton, &directory, founder).await?;

        let room = workspace.room.clone();
        tokio::task::spawn_blocking(move || self.fill(directory, &room)).await?
    }

    fn fill(&self, directory: PathBuf, room: &Room) -> anyhow::Result<Rebuilt> {
        let (began, path) = (Instant::now(), directory.join(database::FILE));
        let founded = Database::open(&path)?;
        let permissions = fs::metadata(&path)?.permissions();
        fs::remove_file(&path)?;
        let mut writer = Writer::new(room.create(&path)?)?;
        fs::set_permissions(&path, permissions)?;
        let mut meta: Entries = founded.entries(META.as_bytes()).collect::<Result<_, _>>()?;
        let compacted = Position(self.first_revision, 0).to_bytes();
        meta.extend(COMPACTIONS.map(|key| (key.into(), compacted.clone().into())));
        copy_all_but_the_data(&founded, &mut writer, vec![(META, meta)])?;

        let mut leases = self.snapshot.leases()?;
        let index = self.find_last_writes(&mut leases)?;
        let held = BTreeSet::from_iter(index.values().map(|it| it.lease).filter(|id| *id != 0));
        let boundaries = self.copy_last_writes(&index, &mut writer, |ttls| {
            leases.extend(ttls.into_iter().filter(|(id, _)| held.contains(id)));
        })?;
        let guessed = BTreeSet::from_iter(held.into_iter().filter(|id| !leases.contains_key(id)));
        leases.extend(guessed.iter().map(|id| (*id, UNKNOWN_TTL)));

        let mut bucket = writer.bucket(LEASES);
        let stored = leases
            .iter()
            .map(|(&id, &ttl)| (id.to_be_bytes(), StoredLease { id, ttl }));
        for (key, lease) in BTreeMap::from_iter(stored) {
            bucket.push(key.to_vec(), lease.encode_to_vec())?;
        }
        bucket.finish()?;
        let bytes = writer.finish()?.finish()?;
        fs::File::open(path.parent().unwrap_or(&directory))?.sync_all()?;
        let (changes, millis) = (
            self.revision - self.snapshot.revision,
            began.elapsed().as_millis(),
        );
        tracing::info!("replayed {changes} changes in {millis} ms");
        Ok(Rebuilt {
            directory,
            bytes,
            leases,
            guessed,
            boundaries,
        })
    }

    /// Also takes out of `leases` those that the changes have left with no key.
    ///
    /// The end of a lease looks like a delete of its keys. If such a lease came back, a holder that
    /// had been shut out could renew it. If one that had not ended stays away, its holder takes another.
    fn find_last_writes(&self, leases: &mut BTreeMap<i64, i64>) -> anyhow::Result<Index> {
        let (mut index, mut count, mut lost_a_key) = (Index::new(), 0, HashSet::new());
        self.for_each(|item| {
            let Item::Write(Write {
                position,
                is_delete,
                entry,
            }) = item
            else {
                return Ok(());
            };
            let (digest, is_a_change) = (digest(&entry.key), position.0 > self.snapshot.revision);
            let before = index.remove(&digest);
            if let Some(before) = before.filter(|it| is_a_change && leases.contains_key(&it.lease))
            {
                lost_a_key.insert(before.lease);
            }
            let (create_revision, version) = match before {
                _ if !is_a_change => (entry.create_revision, entry.version),
                Some(before) => (before.create_revision, before.version.saturating_add(1)),
                None => (position.0, 1),
            };
            if !is_delete {
                let lease = entry.lease;
                index.insert(
                    digest,
                    Live {
                        index: count,
                        create_revision,
                        version,
                        lease,
                    },
                );
            }
            count += 1;
            Ok(())
        })?;
        for live in index.values() {
            lost_a_key.remove(&live.lease);
        }
        leases.retain(|id, _| !lost_a_key.contains(id));
        Ok(index)
    }

    fn copy_last_writes(
        &self,
        index: &Index,
        writer: &mut Writer<Output>,
        mut note_ttls: impl FnMut(HashMap<i64, i64>),
    ) -> anyhow::Result<BTreeSet<Bytes>> {
        let (mut bucket, mut count, mut boundaries) = (writer.bucket(KEYS), 0, BTreeSet::new());
        self.for_each(|item| {
            let Write {
                position, entry, ..
            } = match item {
                Item::Write(write) => write,
                Item::LeaseTtls(ttls) => {
                    note_ttls(ttls);
                    return Ok(());
                }
            };
            if let Some(live) = index
                .get(&digest(&entry.key))
                .filter(|it| it.index == count)
            {
                // The keys do not come in their own order, so only chance can space these evenly.
                if rand::random_range(..RANGE_BYTES) < entry.encoded_len() + 1024 {
                    boundaries.insert(Bytes::copy_from_slice(&entry.key));
                }
                let entry = KeyValue {
                    create_revision: live.create_revision,
                    version: live.version,
                    ..entry
                };
                bucket.push(position.to_bytes(), entry.encode_to_vec())?;
            }
            count += 1;
            Ok(())
        })?;
        bucket.finish()?;
        Ok(boundaries)
    }

    /// The writes in order, and after those of each segment the lengths of its leases.
    fn for_each(&self, mut visit: impl FnMut(Item) -> anyhow::Result<()>) -> anyhow::Result<()> {
        // `etcdutl` raises a revision by a write with no key.
        let is_wanted =
            |key: &[u8]| !key.is_empty() && self.prefixes.iter().any(|it| key.starts_with(it));
        for write in self.snapshot.writes() {
            let write = write.context("cannot read the database")?;
            if is_wanted(&write.entry.key) {
                visit(Item::Write(write))?;
            }
        }
        let segments = self
            .changes
            .iter()
            .flat_map(|changes| block_on_stream(Box::pin(changes.read::<Segment>())));
        for segment in segments {
            let (segment, wanted) = segment?;
            for change in segment
                .changes
                .into_iter()
                .filter(|it| wanted.contains(&it.revision))
            {
                let edits = (0..)
                    .zip(change.edits)
                    .filter(|(_, edit)| is_wanted(&edit.key));
                for (
                    place,
                    Edit {
                        key,
                        value,
                        lease,
                        deleted,
                    },
                ) in edits
                {
                    visit(Item::Write(Write {
                        position: Position(change.revision, place),
                        is_delete: deleted,
                        entry: KeyValue {
                            key,
                            value,
                            lease,
                            mod_revision: change.revision,
                            ..KeyValue::default()
                        },
                    }))?;
                }
            }
            visit(Item::LeaseTtls(segment.lease_ttls))?;
        }
        Ok(())
    }
}

impl Rebuilt {
    /// For a person, if any lease's length is a guess.
    pub fn note_on_leases(&self) -> Option<String> {
        let first = self.guessed.first()?;
        Some(format!(
            "{} of the leases, such as {first:x}, ended before an agent could ask their length, and got {UNKNOWN_TTL} s",
            self.guessed.len()
        ))
    }
}

/// Users, roles, the membership and the like. Alarms are of the old brokers, and stay behind.
fn copy_all_but_the_data(
    from: &Database,
    to: &mut Writer<Output>,
    replaced: Vec<(&'static str, Entries)>,
) -> anyhow::Result<()> {
    let mut buckets = BTreeMap::new();
    for name in from
        .bucket_names()
        .filter(|name| *name != KEYS && *name != LEASES)
    {
        let entries = from.entries(name).filter(|_| name != ALARMS);
        buckets.insert(name.clone(), entries.collect::<Result<Entries, _>>()?);
    }
    buckets.extend(
        replaced
            .into_iter()
            .map(|(name, entries)| (name.into(), entries)),
    );
    for (name, entries) in buckets {
        let mut bucket = to.bucket(name);
        (entries.into_iter()).try_for_each(|(key, value)| bucket.push(key, value))?;
        bucket.finish()?;
    }
    Ok(())
}

fn digest(key: &[u8]) -> [u8; 16] {
    let digest = Sha256::digest(key);
    std::array::from_fn(|at| digest[at])
}

//! The state machine: records by key, each changed only by whoever has read its latest revision.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::ser::Error as _;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::value::RawValue;
use tokio::sync::{Notify, watch};

use super::admission::load::Load;
use super::record::Record;
use crate::consensus::{SnapshotEncoder, StateMachine, Unreadable};
use crate::names::{ClusterKey, Revision};

const SNAPSHOT_FORMAT: u32 = 1;
const REFUSALS_KEPT: usize = 256;

/// The writing side, which consensus owns.
pub struct Machine(Records);

/// The reading side. A reader holds a lock only to copy a pointer, so it never delays raft.
#[derive(Clone, Default)]
pub struct Records(Arc<Shared>);

#[derive(Default)]
struct Shared {
    state: watch::Sender<Arc<State>>,
    changed: Mutex<BTreeSet<ClusterKey>>,
    wake: Notify,
    refused: Mutex<VecDeque<Revision>>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct State {
    /// The revision of the last command, whether or not it was refused.
    pub revision: Revision,
    pub records: BTreeMap<ClusterKey, Arc<Stored>>,
}

#[derive(Debug, PartialEq)]
pub struct Stored {
    pub revision: Revision,
    content: Content,
    load: Load,
}

#[derive(Debug, PartialEq)]
enum Content {
    Known(Box<Record>),
    /// A newer version wrote it. It is kept to the byte, and neither planned nor rendered.
    Unknown {
        json: String,
        cause: String,
    },
}

impl Stored {
    fn new(revision: Revision, json: &RawValue) -> Self {
        // All that is known of one that this version cannot read.
        let mut load = Load {
            clusters: 1,
            ..Load::default()
        };
        let decoded = Record::from_stored(json.get())
            .map(Box::new)
            .and_then(|record| {
                load = match record.raw_spec() {
                    Some(raw) => Load::of(raw, &raw.parse()?),
                    None => Load::default(),
                };
                Ok(record)
            });
        let content = decoded.map_or_else(
            |error| Content::Unknown {
                json: json.get().to_owned(),
                cause: error.to_string(),
            },
            Content::Known,
        );
        Self {
            revision,
            content,
            load,
        }
    }

    /// The record, or why this version cannot read it.
    pub fn record(&self) -> Result<&Record, &str> {
        match &self.content {
            Content::Known(record) => Ok(record),
            Content::Unknown { cause, .. } => Err(cause),
        }
    }
}

impl Serialize for Content {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Known(record) => record
                .to_stored()
                .map_err(S::Error::custom)?
                .serialize(serializer),
            Self::Unknown { json, .. } => serde_json::from_str::<&RawValue>(json)
                .map_err(S::Error::custom)?
                .serialize(serializer),
        }
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub enum Command {
    Write {
        key: ClusterKey,
        read: Option<Revision>,
        #[schemars(with = "serde_json::Value")]
        record: Option<Box<RawValue>>,
    },
}

/// The command that replaces the record at revision `read`. `None` is no record, in both places.
pub fn command(key: &ClusterKey, read: Option<Revision>, record: Option<&Record>) -> Bytes {
    let command = Command::Write {
        key: key.clone(),
        read,
        record: record.map(|it| {
            raw(&it
                .to_stored()
                .expect("an accepted spec is not nested too deeply"))
        }),
    };
    Bytes::copy_from_slice(raw(&command).get().as_bytes())
}

#[derive(Serialize, Deserialize)]
struct Snapshot<R> {
    format: u32,
    revision: Revision,
    records: Vec<(ClusterKey, Revision, R)>,
}

fn raw(value: &impl Serialize) -> Box<RawValue> {
    serde_json::value::to_raw_value(value).expect("our types serialize as JSON")
}

impl Machine {
    pub fn new() -> (Self, Records) {
        let records = Records::default();
        (Self(records.clone()), records)
    }

    /// As a command would, for a record whose spec stays, but without the cost of its JSON.
    #[cfg(test)]
    pub fn replace(&mut self, revision: Revision, key: &ClusterKey, record: Record) {
        self.0.0.state.send_modify(|state| {
            let state = Arc::make_mut(state);
            let stored = Stored {
                revision,
                content: Content::Known(record.into()),
                load: state.records[key].load,
            };
            state.revision = revision;
            state.records.insert(key.clone(), stored.into());
        });
    }

    fn announce(&self, keys: impl IntoIterator<Item = ClusterKey>) {
        self.0.0.changed.lock().extend(keys);
        self.0.0.wake.notify_one();
    }
}

impl StateMachine for Machine {
    fn apply(&mut self, revision: Revision, command: &[u8]) -> Result<(), Unreadable> {
        let Shared { state, refused, .. } = &*self.0.0;
        let Command::Write { key, read, record } = serde_json::from_slice(command)?;
        let is_current = self.0.get(&key).map(|stored| stored.revision) == read;
        let write = is_current.then(|| (key, record.map(|json| Stored::new(revision, &json))));
        let key = write.as_ref().map(|(key, _)| key.clone());
        if key.is_none() {
            let mut refused = refused.lock();
            refused.truncate(REFUSALS_KEPT - 1);
            refused.push_front(revision);
        }
        state.send_modify(|state| {
            let state = Arc::make_mut(state);
            state.revision = revision;
            match write {
                Some((key, Some(stored))) => state.records.insert(key, Arc::new(stored)),
                Some((key, None)) => state.records.remove(&key),
                None => None,
            };
        });
        self.announce(key);
        Ok(())
    }

    fn snapshot(&self) -> SnapshotEncoder {
        let state = self.0.state();
        Box::new(move || {
            let records = state.records.iter();
            let snapshot = Snapshot {
                format: SNAPSHOT_FORMAT,
                revision: state.revision,
                records: (records.map(|(key, s)| (key.clone(), s.revision, &s.content))).collect(),
            };
            serde_json::to_vec(&snapshot).expect("our types serialize as JSON")
        })
    }

    fn restore(&mut self, snapshot: &[u8]) -> Result<(), Unreadable> {
        let mut state = State::default();
        if !snapshot.is_empty() {
            let snapshot: Snapshot<&RawValue> = serde_json::from_slice(snapshot)?;
            if snapshot.format > SNAPSHOT_FORMAT {
                return Err(
                    format!("its records have the newer format {}", snapshot.format).into(),
                );
            }
            state.revision = snapshot.revision;
            for (key, revision, json) in snapshot.records {
                state
                    .records
                    .insert(key, Arc::new(Stored::new(revision, json)));
            }
        }
        let state = Arc::new(state);
        let before = self.0.0.state.send_replace(state.clone());
        self.announce(before.records.keys().chain(state.records.keys()).cloned());
        Ok(())
    }
}

impl Records {
    pub fn state(&self) -> Arc<State> {
        self.0.state.borrow().clone()
    }

    pub fn get(&self, key: &ClusterKey) -> Option<Arc<Stored>> {
        self.0.state.borrow().records.get(key).cloned()
    }

    pub fn revision(&self) -> Revision {
        self.0.state.borrow().revision
    }

    pub fn load(&self) -> Load {
        self.state().records.values().map(|it| it.load).sum()
    }

    /// Whether the command just applied at `revision` was made from an older record.
    pub fn was_refused(&self, revision: Revision) -> bool {
        self.0.refused.lock().contains(&revision)
    }

    /// Waits for the keys whose records have changed since the last call. For one caller.
    pub async fn changes(&self) -> BTreeSet<ClusterKey> {
        self.0.wake.notified().await;
        std::mem::take(&mut self.0.changed.lock())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::names::Epoch;

    fn at(index: u64) -> Revision {
        let epoch = Epoch(1);
        Revision { epoch, index }
    }

    fn key() -> ClusterKey {
        ClusterKey::new("data", "orders")
    }

    #[test]
    fn a_write_from_an_older_revision_is_refused() {
        let (mut machine, records) = Machine::new();
        let record = Record::default();
        for (index, read, next, expected) in [
            (1, None, Some(&record), Some(1)),
            (2, None, Some(&record), Some(1)),
            (3, Some(1), Some(&record), Some(3)),
            (4, Some(1), None, Some(3)),
            (5, Some(3), None, None),
            (6, Some(3), Some(&record), None),
        ] {
            machine
                .apply(at(index), &command(&key(), read.map(at), next))
                .unwrap();
            assert_eq!(records.get(&key()).map(|s| s.revision), expected.map(at));
            assert_eq!(records.was_refused(at(index)), index % 2 == 0);
        }
    }

    #[test]
    fn a_newer_versions_record_survives_a_snapshot_to_the_byte() {
        let newer = |edit: fn(&mut Value)| {
            let mut record = json!(Record::default());
            edit(&mut record);
            record
        };
        for record in [
            newer(|record| record["addedLater"] = json!(1)),
            newer(|record| {
                record["spec"] =
                    json!({"engine": "etcd", "image": "etcd", "pools": [], "addedLater": 1});
            }),
        ] {
            let (mut machine, records) = Machine::new();
            let write = json!({"write": {"key": key(), "read": null, "record": record}});
            machine.apply(at(1), write.to_string().as_bytes()).unwrap();
            let stored = records.get(&key()).unwrap();
            assert!(stored.record().unwrap_err().contains("addedLater"));

            let (mut other, restored) = Machine::new();
            other.restore(&machine.snapshot()()).unwrap();
            assert_eq!(
                raw(&restored.get(&key()).unwrap().content).get(),
                record.to_string()
            );
        }
    }

    #[test]
    fn a_command_that_cannot_be_read_is_an_error_and_changes_nothing() {
        let (mut machine, records) = Machine::new();
        for command in [
            json!({"addedLater": {"key": key()}}),
            json!({"write": {"key": key(), "read": null, "record": null, "addedLater": 1}}),
        ] {
            let applied = machine.apply(at(1), command.to_string().as_bytes());
            assert!(applied.unwrap_err().to_string().contains("addedLater"));
            assert_eq!(*records.state(), State::default());
        }
    }

    #[test]
    fn a_snapshot_that_cannot_be_read_changes_nothing() {
        let (mut machine, records) = Machine::new();
        machine
            .apply(at(1), &command(&key(), None, Some(&Record::default())))
            .unwrap();
        let before = records.state();
        for snapshot in ["{", r#"{"format": 2, "revision": "1.1", "records": []}"#] {
            assert!(machine.restore(snapshot.as_bytes()).is_err());
            assert_eq!(records.state(), before);
        }
    }
}

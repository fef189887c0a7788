//! Real drivers, joined by channels and storing in memory.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use prometheus::{Registry, TextEncoder};
use tokio::task::JoinHandle;

use crate::consensus::*;
use crate::names::{Epoch, MemberName, Revision};

pub fn name(name: &str) -> MemberName {
    name.parse().unwrap()
}

/// Keeps every command, one to a line.
#[derive(Clone, Default)]
pub struct Lines(Arc<Mutex<Vec<u8>>>);

impl Lines {
    pub fn text(&self) -> String {
        String::from_utf8(self.0.lock().clone()).unwrap()
    }
}

impl StateMachine for Lines {
    fn apply(
        &mut self,
        revision: Revision,
        command: &[u8],
    ) -> Result<(), crate::consensus::Unreadable> {
        let line = [format!("{revision} ").as_bytes(), command, b"\n"].concat();
        self.0.lock().extend_from_slice(&line);
        Ok(())
    }

    fn snapshot(&self) -> SnapshotEncoder {
        let lines = self.0.lock().clone();
        Box::new(|| lines)
    }

    fn restore(&mut self, snapshot: &[u8]) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
        *self.0.lock() = snapshot.to_vec();
        Ok(())
    }
}

#[derive(Clone, Default)]
pub struct Memory(pub Arc<Mutex<Objects>>);

#[derive(Default)]
pub struct Objects {
    pub head: Option<StoredHead>,
    pub chunks: BTreeMap<String, Bytes>,
    /// The next swap takes effect, and is never answered.
    pub hangs_once: bool,
}

impl Storage for Memory {
    async fn read_head(&self) -> Result<Option<StoredHead>, StorageError> {
        Ok(self.0.lock().head.clone())
    }

    async fn swap_head(
        &self,
        expected: Option<&HeadVersion>,
        bytes: Bytes,
    ) -> Result<Swap, StorageError> {
        let version = HeadVersion {
            uid: "uid".to_owned(),
            resource_version: rand::random::<u64>().to_string(),
        };
        let hangs = {
            let mut objects = self.0.lock();
            if objects.head.as_ref().map(|head| &head.version) != expected {
                return Ok(Swap::Conflict);
            }
            let version = version.clone();
            objects.head = Some(StoredHead { version, bytes });
            std::mem::take(&mut objects.hangs_once)
        };
        if hangs {
            std::future::pending::<()>().await;
        }
        Ok(Swap::Done(version))
    }

    async fn create_chunk(&self, name: &str, bytes: Bytes) -> Result<(), StorageError> {
        assert!(bytes.len() <= 512 * 1024 && name.len() <= 40);
        self.0.lock().chunks.insert(name.to_owned(), bytes);
        Ok(())
    }

    async fn read_chunk(&self, name: &str) -> Result<Option<Bytes>, StorageError> {
        Ok(self.0.lock().chunks.get(name).cloned())
    }

    async fn list_chunks(&self) -> Result<Vec<String>, StorageError> {
        Ok(self.0.lock().chunks.keys().cloned().collect())
    }

    async fn delete_chunk(&self, name: &str) -> Result<(), StorageError> {
        self.0.lock().chunks.remove(name);
        Ok(())
    }
}

#[derive(Clone, Default)]
pub struct Switchboard {
    inboxes: Arc<Mutex<BTreeMap<MemberName, Inbox>>>,
    pub drops: Arc<Mutex<Option<MessageKind>>>,
}

struct Line(MemberName, Switchboard);

impl Transport for Line {
    fn send(&self, to: &MemberName, message: Outgoing) {
        assert!(message.bytes.len() <= MAX_MESSAGE_BYTES);
        let Self(from, board) = self;
        if let Some(inbox) = board.inboxes.lock().get(to).cloned()
            && *board.drops.lock() != Some(message.kind)
        {
            let from = from.clone();
            tokio::spawn(async move { inbox.deliver(&from, message.bytes).await });
        }
    }
}

pub struct Replica {
    pub handle: Handle,
    pub inbox: Inbox,
    pub lines: Lines,
    pub task: JoinHandle<Result<(), Error>>,
    registry: Registry,
}

pub fn config(member: &str, peers: &[&str]) -> Config {
    let (heartbeat, timeout) = (Duration::from_millis(100), Duration::from_secs(1));
    Config::new(
        name(member),
        peers.iter().map(|peer| name(peer)),
        heartbeat,
        timeout,
    )
    .unwrap()
}

impl Switchboard {
    /// The driver first runs when the caller next waits, and is a standby until then.
    pub fn start(&self, config: Config, storage: &Memory) -> Replica {
        let (registry, lines) = (Registry::new(), Lines::default());
        let metrics = Metrics::register(&registry, &config).unwrap();
        let line = Line(config.member.clone(), self.clone());
        let (driver, handle, inbox) = Driver::new(config, metrics);
        self.inboxes.lock().insert(line.0.clone(), inbox.clone());
        let task = tokio::spawn(driver.run(lines.clone(), storage.clone(), line, Epoch(0)));
        Replica {
            handle,
            inbox,
            lines,
            task,
            registry,
        }
    }
}

impl Replica {
    pub fn status(&self) -> NodeStatus {
        self.handle.status().borrow().clone()
    }

    pub async fn commit(&self, command: impl Into<Bytes>) -> Revision {
        let proposal = self.handle.propose(self.status().term, command.into());
        proposal.await.unwrap()
    }

    /// Every raft series, by its name and labels without the common prefix.
    pub fn series(&self) -> BTreeMap<String, f64> {
        let page = TextEncoder
            .encode_to_string(&self.registry.gather())
            .unwrap();
        let samples = page.lines().filter_map(|line| {
            let sample = line.strip_prefix("operator_multicluster_raft_")?;
            let (series, value) = sample.rsplit_once(' ')?;
            Some((series.replace('"', ""), value.parse().ok()?))
        });
        samples.collect()
    }
}

pub async fn until(what: &str, condition: impl Fn() -> bool) {
    for _ in 0..300 {
        if condition() {
            return;
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    panic!("never: {what}");
}

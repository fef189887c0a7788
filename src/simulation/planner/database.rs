//! etcd's database: what is in it, how large each broker's file is, and the alarm of a full one.

use super::engine::Engine;
use crate::plan::Database;

const MIB: u64 = 1 << 20;

/// The same in every broker of a cluster. Sizes are in bytes.
#[derive(Default)]
pub struct Contents {
    pub live: u64,
    /// What compacting would free. All of it is past the user's retention.
    pub history: u64,
    pub revision: i64,
    pub is_full: bool,
}

impl Contents {
    pub fn in_use(&self) -> u64 {
        MIB + self.live + self.history
    }

    pub fn delete_keys(&mut self) {
        self.history += std::mem::take(&mut self.live);
        self.revision += 1;
    }

    pub fn compact(&mut self, revision: i64) {
        if revision >= self.revision {
            self.history = 0;
        }
    }
}

impl Engine {
    /// The write that takes a file past its quota still lands, and raises the alarm.
    pub fn write(&mut self, index: usize, mebibytes: u64) {
        if !self.could_take_writes(index) || self.clusters[index].contents.is_full {
            return;
        }
        let cluster = &mut self.clusters[index];
        let contents = &mut cluster.contents;
        contents.live += mebibytes * MIB;
        contents.revision += 1;
        for node in cluster.nodes.values_mut() {
            node.file = node.file.max(contents.in_use());
            let quota = self
                .processes
                .get(&node.broker)
                .and_then(|it| it.launch.quota);
            contents.is_full |= quota.is_some_and(|quota| node.file > quota);
        }
    }

    pub fn database(&self, broker: &str) -> Option<Database> {
        let (index, id) = self.identity(broker)?;
        let cluster = &self.clusters[index];
        let in_use = cluster.contents.in_use();
        let bytes = cluster.nodes[id].file.max(in_use);
        Some(Database::rounded(bytes, in_use, cluster.contents.is_full))
    }

    /// The broker answers nothing for so many seconds, though it still votes.
    pub fn defragment(&mut self, broker: &str, seconds: u32) {
        let (index, id) = self.identity(broker).unwrap();
        let id = id.clone();
        self.clusters[index].nodes.get_mut(&id).unwrap().file = 0;
        self.processes.get_mut(broker).unwrap().frozen = seconds;
    }
}

//! The model of WAL, and the promises about commits, which are judged by what is so and not by what was reported.

use std::collections::{BTreeMap, BTreeSet};

use crate::plan::record::Position;

/// No two records that were ever written have the same id.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct WalRecord {
    pub timeline: u32,
    pub id: u64,
}

pub type Log = Vec<WalRecord>;

pub fn end_of(log: &Log) -> Position {
    Position {
        timeline: log.last().map_or(0, |it| it.timeline),
        offset: log.len() as u64,
    }
}

/// How much of two logs PostgreSQL takes for the same. It knows only their timelines.
pub fn shared_length(one: &Log, other: &Log) -> usize {
    let mut shared = 0;
    while let Some((next, same)) = one.get(shared).zip(other.get(shared))
        && next.timeline == same.timeline
    {
        let end = |log: &Log| log.partition_point(|it| it.timeline <= next.timeline);
        shared = end(one).min(end(other));
    }
    shared
}

#[derive(Default)]
pub struct Ledger {
    ids: u64,
    /// Each commit that was acknowledged, and its place in the log.
    acknowledged: Vec<(usize, u64)>,
    /// The latest order under which one was.
    latest: u32,
    /// A person has given up what was acknowledged under earlier orders than this.
    recovered_at: u32,
    /// Each broker that has been promoted, under which order, and the id of its last record then.
    promotions: BTreeSet<(String, u32, Option<u64>)>,
    pub commits: u64,
    /// What an agent may have stored, by the id of its history.
    pub archives: BTreeMap<String, Log>,
}

impl Ledger {
    pub fn draw_id(&mut self) -> u64 {
        self.ids += 1;
        self.ids
    }

    pub fn write(&mut self, log: &mut Log, timeline: u32) {
        log.push(WalRecord {
            timeline,
            id: self.draw_id(),
        });
    }

    /// `term` is the timeline of the order that made `broker` a primary.
    pub fn acknowledge(&mut self, broker: &str, term: u32, log: &Log, place: usize) {
        if term < self.recovered_at {
            return;
        }
        assert!(
            term >= self.latest,
            "P2: {broker} acknowledges a commit after a later primary has"
        );
        if std::mem::replace(&mut self.latest, term) != term {
            self.check_has_all(broker, log);
        }
        self.acknowledged.push((place, log[place].id));
        self.commits += 1;
    }

    /// P3: a failover that has happened was safe.
    ///
    /// A volume snapshot from just before a promotion repeats it when it is put back, without what was committed
    /// since. That is no failover. It does harm only if it acknowledges a commit, which is checked as any other.
    pub fn check_promotion(&mut self, broker: &str, term: u32, log: &Log) {
        let last = log.last().map(|it| it.id);
        let is_new = self.promotions.insert((broker.to_owned(), term, last));
        if is_new && term >= self.latest.max(self.recovered_at) {
            self.check_has_all(broker, log);
        }
    }

    pub fn check_has_all(&self, broker: &str, log: &Log) {
        let lost = self
            .acknowledged
            .iter()
            .find(|(place, id)| log.get(*place).is_none_or(|it| it.id != *id));
        assert!(
            lost.is_none(),
            "P1: {broker} lacks the acknowledged commit {lost:?}"
        );
    }

    /// WAL that a failover discards never enters a backup.
    pub fn archive(&mut self, broker: &str, history: &str, durable: &[WalRecord]) {
        let archive = self.archives.entry(history.to_owned()).or_default();
        let shared = archive.len().min(durable.len());
        assert!(
            archive[..shared].last() == durable[..shared].last(),
            "{broker} has discarded WAL that is archived"
        );
        archive.extend(&durable[shared..]);
    }

    /// No broker of the engine that was replaced may acknowledge anything more.
    pub fn begin_restored(&mut self, timeline: u32, log: &Log) {
        self.latest = timeline;
        self.acknowledged = Vec::from_iter(log.iter().map(|it| it.id).enumerate());
    }

    pub fn accept_loss(&mut self, timeline: u32) {
        self.recovered_at = timeline;
        self.acknowledged.clear();
    }
}

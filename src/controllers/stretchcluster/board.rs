//! The reports that one leader holds, and whom it counts as seen.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tokio::time::Instant;

use crate::api::Consents;
use crate::controllers::wire::{Batch, PackedReport, Ticket};
use crate::names::{ClusterKey, MemberName};
use crate::plan::Presence;

type Reports = BTreeMap<ClusterKey, PackedReport>;

pub struct Board {
    opened: Instant,
    feeds: BTreeMap<MemberName, Feed>,
}

#[derive(Default)]
struct Feed {
    ticket: Ticket,
    sequence: u64,
    /// A full set that is still arriving. Until it is whole, what is missing is not "nothing".
    arriving: Option<Reports>,
    reports: Reports,
    /// When `reports` was last confirmed.
    heard: Option<Instant>,
    /// It has been found lost since then.
    is_missed: bool,
    consents: Arc<Consents>,
}

impl Board {
    pub fn new(now: Instant) -> Self {
        Self {
            opened: now,
            feeds: BTreeMap::new(),
        }
    }

    /// Returns the keys whose reports have changed, or the ticket under which to start over.
    pub fn take(
        &mut self,
        from: &MemberName,
        batch: Batch,
        now: Instant,
    ) -> Result<Vec<ClusterKey>, Ticket> {
        let feed = self.feeds.entry(from.clone()).or_default();
        if batch.ticket != Some(feed.ticket) {
            feed.ticket = rand::random();
            feed.sequence = 0;
            feed.arriving = Some(Reports::new());
            return Err(feed.ticket);
        }
        if batch.sequence <= feed.sequence {
            return Ok(Vec::new());
        }
        feed.sequence = batch.sequence;

        let mut changed = Vec::new();
        if let Some(consents) = batch.consents.filter(|it| *it != feed.consents) {
            let before = std::mem::replace(&mut feed.consents, consents);
            let differs = |key: &&ClusterKey| {
                before.get(&*key.namespace) != feed.consents.get(&*key.namespace)
            };
            changed.extend(feed.reports.keys().filter(differs).cloned());
        }
        let reports = feed.arriving.as_mut().unwrap_or(&mut feed.reports);
        for (key, report) in batch.reports {
            match report {
                Some(report) => reports.insert(key.clone(), PackedReport::of(&report)),
                None => reports.remove(&key),
            };
            changed.push(key);
        }
        if let Some(whole) = feed.arriving.take_if(|_| batch.complete) {
            let before = std::mem::replace(&mut feed.reports, whole);
            changed = before
                .into_keys()
                .chain(feed.reports.keys().cloned())
                .collect();
        }
        if feed.arriving.is_some() {
            return Ok(Vec::new());
        }
        (feed.heard, feed.is_missed) = (Some(now), false);
        Ok(changed)
    }

    /// A member that `is_lost` is unseen until it reports again.
    pub fn miss(&mut self, is_lost: impl Fn(&MemberName) -> bool) {
        for (member, feed) in &mut self.feeds {
            feed.is_missed |= is_lost(member);
        }
    }

    pub fn presence(
        &self,
        member: &MemberName,
        key: Option<&ClusterKey>,
        now: Instant,
    ) -> Presence {
        let feed = self.feeds.get(member);
        let heard = feed.and_then(|feed| feed.heard);
        let report = feed
            .filter(|it| heard.is_some() && !it.is_missed)
            .map(|feed| {
                let report = key.and_then(|key| feed.reports.get(key));
                Arc::new(report.map(PackedReport::unpack).unwrap_or_default())
            });
        Presence::after(now - heard.unwrap_or(self.opened), report)
    }

    pub fn consents(&self, member: &MemberName) -> Arc<Consents> {
        self.feeds
            .get(member)
            .map(|feed| feed.consents.clone())
            .unwrap_or_default()
    }

    pub fn keys(&self) -> BTreeSet<ClusterKey> {
        self.feeds
            .values()
            .flat_map(|feed| feed.reports.keys())
            .cloned()
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::names::{Epoch, Revision};
    use crate::plan::Report;

    struct Rig {
        board: Board,
        start: Instant,
        west: MemberName,
        key: ClusterKey,
    }

    impl Rig {
        fn new() -> Self {
            let start = Instant::now();
            Self {
                board: Board::new(start),
                start,
                west: "west".parse().unwrap(),
                key: ClusterKey::new("data", "orders"),
            }
        }

        fn ticket(&mut self) -> Ticket {
            self.board
                .take(&self.west, Batch::default(), self.start)
                .unwrap_err()
        }

        /// Sends a report that is told from others by `mark`.
        fn send(&mut self, ticket: Ticket, sequence: u64, mark: u64, complete: bool) -> bool {
            let acted_on = Some(Revision {
                epoch: Epoch(1),
                index: mark,
            });
            let report = Arc::new(Report {
                acted_on,
                ..Report::default()
            });
            let reports = vec![(self.key.clone(), Some(report))];
            let batch = Batch {
                ticket: Some(ticket),
                sequence,
                reports,
                complete,
                consents: None,
            };
            self.board.take(&self.west, batch, self.start).is_ok()
        }

        fn at(&self, seconds: u64) -> String {
            let now = self.start + Duration::from_secs(seconds);
            match self.board.presence(&self.west, Some(&self.key), now) {
                Presence::Seen(report) => format!("Seen {}", report.acted_on.unwrap().index),
                unseen => format!("{unseen:?}"),
            }
        }
    }

    #[test]
    fn a_member_is_seen_from_its_whole_first_report_until_it_falls_silent() {
        let mut rig = Rig::new();
        let ticket = rig.ticket();
        rig.send(ticket, 1, 1, false);
        assert_eq!(rig.at(0), "Missed");
        rig.send(ticket, 2, 2, true);
        assert_eq!(
            [9, 10, 29, 30].map(|s| rig.at(s)),
            ["Seen 2", "Missed", "Missed", "Dark"]
        );
    }

    #[test]
    fn a_lost_member_is_unseen_at_once_and_dark_no_sooner() {
        let mut rig = Rig::new();
        let ticket = rig.ticket();
        rig.send(ticket, 1, 1, true);
        rig.board.miss(|_| true);
        rig.board.miss(|_| false);
        assert_eq!([0, 29, 30].map(|s| rig.at(s)), ["Missed", "Missed", "Dark"]);
        rig.send(ticket, 2, 2, true);
        assert_eq!(rig.at(0), "Seen 2");
    }

    #[test]
    fn a_delayed_batch_never_replaces_a_newer_one() {
        let mut rig = Rig::new();
        let old_ticket = rig.ticket();
        let ticket = rig.ticket();
        rig.send(ticket, 2, 2, true);
        rig.send(ticket, 1, 1, true);
        assert_eq!(rig.at(0), "Seen 2");
        assert!(
            !rig.send(old_ticket, 9, 1, true),
            "a former replica's batch"
        );
        assert_eq!(rig.at(0), "Seen 2");
    }
}

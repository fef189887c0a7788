//! All that a plan is made from, apart from the record itself.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::report::Report;
use crate::api::{Consents, Shape};
use crate::consensus::Format;
use crate::names::{ClusterKey, Epoch, MemberName, Revision};
use crate::plan::admission::load::Load;
use crate::plan::record::journal::{Entry, Kind, Moment};
use crate::plan::record::{Engine, Secrets};
use crate::plan::rules::Engines;

#[derive(Clone)]
pub struct Situation<'a> {
    pub key: &'a ClusterKey,
    /// The revision of the record, or of the whole state if there is no record. The next record
    /// gets a higher one, so this orders decisions and is a source of unique names.
    pub read: Revision,
    /// The group's. It is above that of `read` until the record has been written after a recovery.
    pub epoch: Epoch,
    /// By the leader's clock, which the next leader's may contradict. No safety rule rests on it.
    pub time: Timestamp,
    pub members: BTreeMap<MemberName, Member>,
    /// How long this leader has seen the record's barrier stand still.
    pub idle: Duration,
    /// Sums up every spec in force. Called only to admit a spec.
    pub load: &'a dyn Fn() -> Load,
    pub rules: Engines,
    /// Called only when an engine needs new ones. With `None`, a later plan asks again.
    pub fresh_secrets: &'a dyn Fn(Shape) -> Option<Secrets>,
}

/// A member of the operators' group.
#[derive(Clone, Debug)]
pub struct Member {
    pub votes: bool,
    /// The newest that its operator reads.
    pub format: Format,
    pub presence: Presence,
    /// As it last told this leader.
    pub consents: Arc<Consents>,
}

#[derive(Clone, Debug)]
pub enum Presence {
    /// The report is empty if the member holds nothing of this StretchCluster.
    Seen(Arc<Report>),
    /// Unseen, for so short a time that its last copy still counts.
    Missed,
    Dark,
}

impl Presence {
    /// Five keep-alives, so that a slow link does not make a member come and go.
    pub const UNSEEN_AFTER: Duration = Duration::from_secs(10);
    const DARK_AFTER: Duration = Duration::from_secs(30);

    /// Of a member whose last report, if it has sent one, was confirmed that long ago.
    pub fn after(silence: Duration, report: Option<Arc<Report>>) -> Self {
        match report {
            Some(report) if silence < Self::UNSEEN_AFTER => Self::Seen(report),
            _ if silence < Self::DARK_AFTER => Self::Missed,
            _ => Self::Dark,
        }
    }
}

impl Situation<'_> {
    /// After `member recover`, the old group may have gone on from the same revision. A directory or a key that
    /// we named for it would be theirs too, and their reports would pass a barrier that stood there.
    pub fn in_its_own_epoch(&self) -> Cow<'_, Self> {
        let mut now = Cow::Borrowed(self);
        if self.read.epoch < self.epoch {
            now.to_mut().read = Revision {
                epoch: self.epoch,
                index: 0,
            };
        }
        now
    }

    pub fn moment(&self) -> Moment {
        let Self { read, time, .. } = *self;
        Moment { read, time }
    }

    pub fn decision(&self, what: impl std::fmt::Display) -> Entry {
        Entry::new(self.moment(), Kind::Decision, what)
    }

    /// Whether a rule may rest on a field which would otherwise be left out of the record.
    pub fn has_newest_format(&self) -> bool {
        self.format() == Format::NEWEST
    }

    /// The newest format that every member reads.
    pub fn format(&self) -> Format {
        let formats = self.members.values().map(|member| member.format);
        formats.min().unwrap_or(Format::FIRST)
    }

    /// `None` if the member is unseen, which is never the same as empty.
    pub fn report(&self, member: &MemberName) -> Option<&Report> {
        match &self.members.get(member)?.presence {
            Presence::Seen(report) => Some(report),
            Presence::Missed | Presence::Dark => None,
        }
    }

    pub fn reports(&self) -> impl Iterator<Item = (&MemberName, &Report)> {
        (self.members.keys()).filter_map(|member| Some((member, self.report(member)?)))
    }

    /// The latest word on an earlier engine of this name.
    pub fn earlier_engine(&self) -> Option<&Engine> {
        self.latest_engine(|_| true)
    }

    /// The latest word on its keys, which only the members with pools have.
    pub fn earlier_secrets(&self) -> Option<&Secrets> {
        Some(&self.latest_engine(|it| !it.secrets.are_absent())?.secrets)
    }

    fn latest_engine(&self, counts: impl Fn(&Engine) -> bool) -> Option<&Engine> {
        let all = (self.reports()).flat_map(|(_, report)| &report.holdings.earlier_engine);
        let (_, engine) = all
            .filter(|(_, it)| counts(it))
            .max_by_key(|(revision, _)| revision)?;
        Some(engine)
    }

    pub fn is_dark(&self, member: &MemberName) -> bool {
        (self.members.get(member)).is_some_and(|member| matches!(member.presence, Presence::Dark))
    }

    pub fn is_seen(&self, member: &MemberName) -> bool {
        self.report(member).is_some()
    }

    /// The member's report, if it had acted on a later revision than `barrier`.
    pub fn report_after(&self, member: &MemberName, barrier: Revision) -> Option<&Report> {
        self.report(member)
            .filter(|report| report.acted_on > Some(barrier))
    }
}

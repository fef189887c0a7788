//! Gives a database's free space back: in good time, and again if it has become full.
//!
//! etcd's file never shrinks by itself, and it is the file's size that counts towards the quota.
//! Compacting frees pages inside the file, and defragmenting rewrites it without them.

use jiff::SignedDuration;

use super::cause::Cause;
use super::editor::Editor;
use super::look::Look;
use super::record::fleet::Phase;
use super::record::upkeep::Relief;
use super::survey::Survey;
use super::want::{Goal, Want, by_id, want};
use crate::api::{Action, Spec};
use crate::text::size;

/// Less is not worth a broker's pause, unless the quota is small.
const WORTHWHILE_BYTES: u64 = 100 << 20;
const BETWEEN_DEFRAGMENTATIONS: SignedDuration = SignedDuration::from_hours(1);
const SHORTEST_REST: SignedDuration = SignedDuration::from_secs(30);
const LONGEST_REST: SignedDuration = SignedDuration::from_mins(10);

impl Editor<'_> {
    /// Begins and ends the rounds in which a full database is relieved.
    pub fn tend_space(&mut self) {
        let brokers = &self.fleet.brokers;
        (self.upkeep.defragmented).retain(|name, _| brokers.contains_key(name));
        let (survey, time) = (self.survey(), self.now.time);
        let expired = self.now.reports().filter_map(|(_, it)| it.expired).max();
        let could_free_more = |last: &Relief| {
            let has_rested = last.rests_until.is_some_and(|until| until <= time);
            let has_slack =
                |look: &Look<'_>| look.is_healthy_voter() && survey.is_worth_defragmenting(look);
            has_rested && (expired > last.expired || survey.brokers.iter().any(has_slack))
        };
        let relief = match self.upkeep.relief.as_deref() {
            // With no quorum, we cannot tell whether the alarm has ended.
            last if !survey.is_full() => last.filter(|_| !survey.has_quorum()).cloned(),
            Some(last) if last.rests_until.is_none() && survey.is_over(last) => {
                // A database that stays full still serves reads, so its brokers are left alone for a while.
                let rest = time.duration_since(last.began).saturating_mul(10);
                Some(Relief {
                    rests_until: time
                        .checked_add(rest.clamp(SHORTEST_REST, LONGEST_REST))
                        .ok(),
                    ..last.clone()
                })
            }
            last if last.is_none_or(could_free_more) && survey.may_relieve(self.spec) => {
                let voters = survey.those(|look| look.broker.phase == Phase::Voter);
                Some(Relief {
                    expired,
                    is_compacted: expired.is_none(),
                    pending: voters.map(|look| look.name.to_owned()).collect(),
                    began: time,
                    rests_until: None,
                })
            }
            last => last.cloned(),
        };
        self.upkeep.relief = relief.map(Box::new);
    }
}

impl<'a> Survey<'a> {
    pub fn is_full(&self) -> bool {
        let mut databases = self.brokers.iter().filter_map(Look::database);
        databases.any(|database| database.is_full)
    }

    /// As that broker was started. A new quota reaches it only with its restart.
    pub fn quota_of(&self, look: &Look<'_>) -> Option<u64> {
        let template = self.fleet.templates.get(look.pod?.template.as_ref()?)?;
        self.rules().quota(&template.config)
    }

    /// The broker whose database is nearest to its quota, with the size of that.
    pub fn fullest(&self) -> Option<(&Look<'a>, u64)> {
        let sized = (self.brokers.iter()).filter_map(|look| Some((look, look.database()?.bytes)));
        sized.max_by_key(|(look, bytes)| {
            let share = self
                .quota_of(look)
                .map(|quota| bytes.saturating_mul(1000) / quota);
            (share, *bytes)
        })
    }

    /// Ending the alarm with less room than this would only have the next writes raise it again.
    fn has_room(&self) -> bool {
        self.fullest()
            .is_some_and(|(look, bytes)| self.quota_of(look).is_none_or(|it| bytes <= it / 10 * 9))
    }

    /// A file that is half free is only wasteful. One at 70% of its quota would soon raise the alert,
    /// so there a smaller gain will do.
    fn is_worth_defragmenting(&self, look: &Look<'_>) -> bool {
        let quota = self.quota_of(look).unwrap_or(u64::MAX);
        look.database().is_some_and(|it| {
            it.free() >= WORTHWHILE_BYTES.min(quota / 10).max(2 << 20)
                && (it.free() >= it.bytes / 2 || it.bytes >= quota / 10 * 7)
        })
    }

    /// Refuses in words that say what would allow it.
    fn check_may_defragment(&self, spec: &Spec) -> Result<(), String> {
        if !spec.defragments() {
            return Err("spec.maintenance.defragment is false".to_owned());
        }
        let mut views = self.brokers.iter().filter_map(|look| look.view);
        views.try_for_each(|view| self.rules().check_defragmentation(&view.version))
    }

    fn may_relieve(&self, spec: &Spec) -> bool {
        self.has_quorum()
            && self.has_no_other_alarm()
            && !self.has_room()
            && self.check_may_defragment(spec).is_ok()
    }

    /// Data that is corrupt is left just as it is, for the person who must look at it.
    fn has_no_other_alarm(&self) -> bool {
        self.alarms().len() == usize::from(self.is_full())
    }

    /// A broker that is down is passed over. If it is too large when it returns, it raises the alarm anew.
    fn is_over(&self, relief: &Relief) -> bool {
        let is_awaited = |look: &Look<'_>| {
            look.broker.is_defragmenting()
                || (look.is_healthy() && relief.pending.contains(look.name))
        };
        relief.is_compacted && !self.brokers.iter().any(is_awaited)
    }

    /// The calls for a full database that pause no broker, and so need not wait for other work.
    pub fn relief(&self) -> Option<Want<'a>> {
        let relief = self.upkeep.relief.as_ref().filter(|it| !it.is_compacted);
        let (goal, cause, action) = match relief.and_then(|it| it.expired) {
            _ if !self.is_full() || !self.has_no_other_alarm() => return None,
            _ if self.has_room() => (Goal::Disarm, Cause::HasRoom, Action::Disarm {}),
            Some(revision) => (Goal::Compact, Cause::Full, Action::Compact { revision }),
            None => return None,
        };
        Some(Want {
            goal,
            broker: None,
            cause,
            action: Ok(Some(action)),
        })
    }

    /// The engine's leader is last, so that leadership moves once.
    pub fn defragmentations(&self, spec: &Spec) -> Vec<Want<'a>> {
        let (is_full, relief) = (self.is_full(), self.upkeep.relief.as_ref());
        let is_due = |look: &Look<'_>| match relief.filter(|_| is_full) {
            // Just after a compaction, etcd still counts the freed pages as in use.
            Some(relief) => relief.rests_until.is_none() && relief.pending.contains(look.name),
            None => self.is_worth_defragmenting(look) && self.is_a_good_time_for(look),
        };
        let mut due = Vec::from_iter(self.those(|look| look.is_healthy_voter() && is_due(look)));
        if due.is_empty() || !self.has_no_other_alarm() || self.check_may_defragment(spec).is_err()
        {
            return Vec::new();
        }
        due.sort_by_key(|look| look.leads());
        let cause = if is_full {
            Cause::Full
        } else {
            Cause::FreeSpace
        };
        Vec::from_iter(due.into_iter().map(|look| {
            let action = |()| by_id(look, |broker, id| Action::Defragment { broker, id });
            want(
                Goal::Defragment,
                look,
                cause,
                self.may_stop(look).and_then(action),
            )
        }))
    }

    /// Nobody has asked for it, so it is done only where it costs no outage, and no margin that is needed.
    fn is_a_good_time_for(&self, look: &Look<'_>) -> bool {
        let last = self.upkeep.defragmented.get(look.name);
        last.is_none_or(|at| self.now.time.duration_since(*at) >= BETWEEN_DEFRAGMENTATIONS)
            && !self.is_full()
            && !self.quorum().needs_everyone()
            && self.brokers.iter().all(Look::is_healthy)
    }

    /// The sizes and the remedy, for a database that is full and that we can do no more for.
    pub fn explain_fullness(&self, spec: &Spec) -> Option<String> {
        let (look, bytes) = self.fullest().filter(|_| self.is_full())?;
        let quota = size(self.quota_of(look)?);
        let tried = match self.check_may_defragment(spec) {
            Ok(()) => "Compacting within the retention and defragmenting leave no room".to_owned(),
            Err(why) => format!("It is not defragmented, since {why}"),
        };
        let size = size(bytes);
        Some(format!(
            "the database of {} has {size}, and its quota is {quota}. {tried}",
            look.name
        ))
    }
}

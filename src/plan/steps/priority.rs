//! Everything that the spec calls for, the most urgent first, each with its action or its blocker.

use super::blocker::{Blocker, Permission, unless};
use super::want::{StepKind, Want};
use crate::api::Action;
use crate::plan::observed::{BrokerState, Survey};
use crate::plan::rules::Urgency;

impl<'a> Survey<'a> {
    /// Mending comes before growing, growing before shrinking, and restarts of healthy brokers after those.
    pub fn wants(&self) -> Vec<Want<'a>> {
        let maintenance = |urgency| self.rules.maintenance().wants(self, urgency);
        let mut wants = Vec::from_iter(self.restarts_of_broken());
        if self.fleet.is_open() {
            wants.extend(self.authorization());
            wants.extend(maintenance(Urgency::AtOnce));
            wants.extend(self.resumptions());
            wants.extend(self.reinstatements());
            wants.extend(self.restarts_of_stale_pods());
            wants.extend(self.ends_of_joins());
            wants.extend(self.removals_for_want_of_room());
            wants.extend(self.promotions());
            wants.extend(self.configuration());
            wants.extend(self.additions());
            wants.extend(self.removals_that_make_way());
            wants.extend(self.removals_under_way());
            wants.extend(self.replacements());
            wants.extend(self.removals());
            let mut restarts = Vec::from_iter(self.rolling_restarts());
            // Once serves for all the changes of the membership that come before the next restart.
            let is_changing =
                !wants.is_empty() || self.any(|broker| broker.is_seen() && broker.is_joining());
            if !is_changing || restarts.iter().any(|restart| restart.action.is_ok()) {
                let first = maintenance(Urgency::BeforeRestarts);
                // A lone voter may be stopped while it does not answer, and so before that could be done.
                if !first.is_empty() && !self.serves() {
                    let blocked =
                        |it: &mut Want<'a>| it.action = self.check_serves().map(|()| None);
                    restarts.iter_mut().for_each(blocked);
                }
                wants.extend(first);
            }
            wants.extend(restarts);
            if wants.is_empty() {
                wants.extend(maintenance(Urgency::WhenIdle));
            }
            wants.extend(self.handover());
        }
        for want in &mut wants {
            if let Err(blocker) = self.may_act_on(want) {
                want.action = Err(blocker);
            }
        }
        wants
    }

    /// What holds up any want.
    fn may_act_on(&self, want: &Want<'_>) -> Permission<'a> {
        unless(self.fleet.awaited_member(), Blocker::Unheard)?;
        let action = want.action.as_ref().ok().and_then(Option::as_ref);
        // A step that has begun is finished, and a broker that we drained is not left so.
        let goes_on =
            want.kind == StepKind::Resume || (action.is_some() && action == self.action());
        if self.spec.is_paused() && !goes_on {
            return Err(Blocker::Paused);
        }
        self.check_fresh()?;
        // A primary with too few standbys can commit no password, and this would keep a new standby waiting.
        if want.kind == StepKind::Authorize && self.fleet.replication.is_some() {
            self.check_serves()?;
        }
        let lead = action.filter(|it| matches!(it, Action::Lead { .. }));
        if let Some(successor) = lead.and_then(|it| self.target_of(it)) {
            self.rules.availability().may_lead(self, successor)?;
        }
        self.require(action.is_none_or(|action| self.doers(action).next().is_some()))
    }

    /// The pools that could do an action: a broker's own to stop it, else any with a broker that is in charge.
    pub fn doers(&self, action: &Action) -> impl Iterator<Item = &'a String> {
        let can_do = move |broker: &BrokerState<'_>| match action {
            _ if let Some(name) = action.takes_down() => broker.name == name,
            Action::Remove { broker: name, .. } => broker.name != name && self.is_in_charge(broker),
            Action::Configure { .. } => self.rules.availability().takes_settings(self, broker),
            _ => self.is_in_charge(broker),
        };
        self.those(can_do).map(BrokerState::pool_name)
    }
}

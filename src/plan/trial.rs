//! The rules that keep a bad template, such as one whose image crashes, from spreading.
//!
//! A rollout restarts healthy brokers one at a time, so it stops by itself at the first that does
//! not come back. These rules are for the other ways in which a broker can get a template: a node
//! drain, or a restart out of turn because it is down already.

use super::blocker::{Blocker, unless};
use super::look::{Look, Sight};
use super::record::fleet::{Phase, PoolState};
use super::safety::Consent;
use super::survey::Survey;
use crate::api::Digest;

impl<'a> Survey<'a> {
    /// Whether a pool's target may be given to one of its brokers.
    ///
    /// Say that east-0 has been restarted with a new image, and crashes. Now a node drain takes
    /// west-0 down. With the new image it would not come back either, and the quorum would be lost.
    /// So it keeps the old one until some broker has been healthy with the new.
    pub fn may_try_target(&self, pool: &PoolState, besides: Option<&str>) -> Consent<'a> {
        let has_worked_with_it = |look: &Look<'_>| {
            look.last_template() == Some(&pool.target)
                && look.sighting.is_some_and(|it| it.has_worked)
        };
        if !self.fleet.is_open() || self.brokers.iter().any(has_worked_with_it) {
            return Ok(());
        }
        let has_started_anywhere = self.those(|it| it.has(&pool.target)).any(Look::is_ready);
        let casts_doubt = |look: &Look<'a>| {
            // A drain can give a broker the target without us, or it may have it from an earlier spec.
            let may_fail = || {
                self.fails_to_start_with(look, &pool.target)
                    || (!pool.has_moved() && self.is_exposed_to(look, &pool.target))
            };
            self.is_on_trial(look, pool) || (!has_started_anywhere && may_fail())
        };
        // A broker whose member has left the group will never show anything.
        let doubtful = self
            .those(|it| Some(it.name) != besides && it.sight != Sight::Gone && casts_doubt(it))
            .next();
        unless(doubtful, |look| Blocker::TemplateOnTrial(look.name))
    }

    /// Whether a template that has started nowhere may reach that broker with no further decision.
    ///
    /// Say that east has taken a bad image, and none of its pods has it yet. If west took it too,
    /// node drains could break both. So west waits until east has tried that image, or has given it
    /// back. It does not wait for a pool that can do neither.
    fn is_exposed_to(&self, look: &Look<'a>, template: &Digest) -> bool {
        let is_next = look.pool.template == *template;
        match look.pod {
            _ if !look.broker.has_pod() => false,
            _ if look.pool.outgoing.as_ref() == Some(template) => true,
            Some(pod) if !pod.terminating => {
                let will_try = || self.is_broken(look) && self.cause_to_restart(look).is_some();
                let can_go_back = || self.template_to_go_back_to(look).is_some();
                is_next && !look.has(template) && (will_try() || can_go_back())
            }
            _ if look.is_seen() => is_next,
            // A newcomer in a member that is dark has no data, and must not hold up a rollout.
            _ if look.sighting.is_none() => is_next && look.broker.votes(),
            _ => is_next || look.last_template() == Some(template),
        }
    }

    /// The template that a broker works with, if its pool can go back to that. It can while none
    /// of the pool's brokers has the pool's present template, or is about to get it.
    pub fn template_to_go_back_to(&self, look: &Look<'a>) -> Option<&'a Digest> {
        let is_left_alone = |it: &Look<'_>| {
            let stays = it.pod.is_some_and(|pod| !pod.terminating);
            (stays && !it.has(&look.pool.template)) || self.can_show_nothing(it)
        };
        let last = (look.last_template()).filter(|it| **it != look.pool.template)?;
        let can_go_back = look.has_worked()
            && self.fleet.templates.contains_key(last)
            && self.with_pods_in(&look.broker.pool).all(is_left_alone);
        can_go_back.then_some(last)
    }

    /// An etcd that has been added ends if it finds no quorum to join, whatever its image.
    fn can_show_nothing(&self, look: &Look<'_>) -> bool {
        let is_added =
            matches!(look.broker.phase, Phase::Joining { .. }) && look.broker.id.is_some();
        let needs_quorum = is_added && !self.traits.adds_before_removing;
        needs_quorum && look.has(&look.pool.target) && !self.has_quorum()
    }

    fn fails_to_start_with(&self, look: &Look<'_>, template: &Digest) -> bool {
        let fails =
            (look.pod).is_some_and(|pod| !pod.running && !pod.terminating && pod.exit.is_none());
        fails && look.has(template) && !self.can_show_nothing(look)
    }

    /// Whether we have restarted that broker, and `pool` must wait for what becomes of it.
    fn is_on_trial(&self, look: &Look<'_>, pool: &PoolState) -> bool {
        if !look.broker.is_restarted() || self.can_show_nothing(look) {
            return false;
        }
        // When two of three brokers crash and the image is reverted, the first to be mended cannot
        // be healthy, since there is no quorum until the second is. So a ready pod has to do. One
        // that has yet to join can only run, and one with no data can only say so.
        let is_up = look.is_ready() || (look.broker.is_arriving() && look.is_running());
        let has_no_data = look.pod.is_some_and(|pod| pod.exit.is_some());
        let has_shown_enough =
            look.has(&look.pool.target) && (has_no_data || (is_up && !self.has_quorum()));
        // A restart that is still to come holds back only the pools that have not begun. Otherwise
        // two brokers whose restarts were both called off would each wait for the other's.
        let is_still_to_come = pool.has_moved()
            && look.pod.is_some_and(|pod| !pod.terminating)
            && !look.has(&look.pool.target);
        look.pool.has_moved() && !is_still_to_come && !has_shown_enough
    }

    /// Whether a restart gives that broker its pool's target.
    ///
    /// A replacement joins as its pool is now, and takes its turn in a rollout later.
    ///
    /// A broker whose joining was called off is about to go, so it needs no new template. But say
    /// that it joined an engine of one without our seeing it, and was then given a bad image. The
    /// engine has two voters, and so no quorum until that broker runs, and with no quorum we cannot
    /// learn that it has joined. So it is mended whenever the engine lacks a quorum.
    pub fn takes_target(&self, look: &Look<'_>) -> bool {
        let may_be_needed =
            || !self.has_quorum() && self.may_try_target(look.pool, Some(look.name)).is_ok();
        !look.has_stale_pod() && (look.broker.phase != Phase::CalledOff || may_be_needed())
    }
}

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
        let with_it = || self.those(|look| look.has(&pool.target));
        if !self.fleet.is_open() || with_it().any(Look::is_healthy) {
            return Ok(());
        }
        let has_started_anywhere = with_it().any(Look::is_ready);
        let is_about_to_try = |look: &Look<'_>| {
            look.pool.template == pool.target && !pool.has_moved() && may_get_its_first_pod(look)
        };
        let casts_doubt = |look: &Look<'_>| {
            // A drain can give a broker the target without us, or it may have it from an earlier spec.
            let fails = !has_started_anywhere && fails_to_start_with(look, &pool.target);
            fails
                || match look.broker.is_restarted() {
                    true => self.is_on_trial(look, pool),
                    false => !has_started_anywhere && is_about_to_try(look),
                }
        };
        // A broker whose member has left the group will never show anything.
        let doubtful = self
            .those(|it| Some(it.name) != besides && it.sight != Sight::Gone && casts_doubt(it))
            .next();
        unless(doubtful, |look| Blocker::TemplateOnTrial(look.name))
    }

    /// Whether a rollout may go on to the pool of that broker.
    ///
    /// Say that east took a bad image for a restart that was then called off. If west took it too,
    /// node drains could break both. So east first tries that image, or gives it back.
    pub fn may_roll(&self, target: &Look<'_>) -> Consent<'a> {
        let pool = target.pool;
        if pool.has_moved() || self.those(|it| it.has(&pool.target)).any(Look::is_healthy) {
            return Ok(());
        }
        self.may_try_target(pool, Some(target.name))?;
        let could_give_it_back = |look: &Look<'_>| {
            let former = look.last_template().filter(|it| **it != pool.target);
            look.is_healthy_voter()
                && former.is_some_and(|it| self.fleet.templates.contains_key(it))
        };
        let mut untried =
            self.those(|it| it.pool.template == pool.target && could_give_it_back(it));
        unless(untried.next(), |look| Blocker::TemplateOnTrial(look.name))
    }

    /// Whether `pool` must wait for what becomes of a broker that we have restarted.
    fn is_on_trial(&self, look: &Look<'_>, pool: &PoolState) -> bool {
        // When two of three brokers crash and the image is reverted, the first to be mended cannot
        // be healthy, since there is no quorum until the second is. So a ready pod has to do. One
        // that has yet to join can only run, and one with no data can only say so.
        let is_outside = look.broker.is_joining() || look.broker.phase == Phase::Founding;
        let is_up = look.is_ready() || (is_outside && look.is_running());
        let has_no_data = look.pod.is_some_and(|pod| pod.exit.is_some());
        let has_shown_enough = look.has(&look.pool.target)
            && ((has_no_data && look.has_restarted_pod()) || (is_up && !self.has_quorum()));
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

/// Whether a broker may be getting its first pod of its pool's template. An unseen one that was
/// last seen to have such a pod must not hold up a revert.
fn may_get_its_first_pod(look: &Look<'_>) -> bool {
    let was_behind = look.sighting.is_some() && look.last_template() != Some(&look.pool.template);
    let may_get_pod = match look.is_seen() {
        true => look.pod.is_none_or(|pod| pod.terminating),
        false => !look.is_surplus() && was_behind,
    };
    look.broker.has_pod() && may_get_pod
}

fn fails_to_start_with(look: &Look<'_>, template: &Digest) -> bool {
    // An etcd that has been added ends if it finds no quorum to join, whatever its image.
    let is_added = matches!(look.broker.phase, Phase::Joining { .. }) && look.broker.id.is_some();
    let fails =
        (look.pod).is_some_and(|pod| !pod.running && !pod.terminating && pod.exit.is_none());
    !is_added && look.has(template) && fails
}

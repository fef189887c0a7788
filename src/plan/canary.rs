//! Keeps a bad template, such as one whose image crashes, within one pool.
//!
//! A pool that takes a template becomes the *canary*. Until a broker has worked with that template,
//! or the pool has given it back, no other pool takes one that is unproven.
//!
//! Say that east-0 has been restarted with a new image, and crashes. Now a node drain takes west-0
//! down. With the new image it would not come back either, and the quorum would be lost.

use super::blocker::{Blocker, unless};
use super::editor::Editor;
use super::look::{Look, Sight};
use super::record::fleet::{Phase, PoolState};
use super::safety::Consent;
use super::survey::Survey;
use crate::api::Digest;

impl<'a> Survey<'a> {
    pub fn may_take_target(&self, pool: &PoolState) -> Consent<'a> {
        unless(self.canary_in_the_way_of(pool), |canary| {
            Blocker::Canary(&canary.broker.pool)
        })
    }

    /// One of that pool's brokers.
    fn canary_in_the_way_of(&self, pool: &PoolState) -> Option<&Look<'a>> {
        // With two of three brokers broken, the first to be mended cannot be healthy before the
        // second is. So with no quorum, a pod that is ready has to do for proof.
        let has_started =
            || !self.has_quorum() && self.those(|it| it.has(&pool.target)).any(Look::is_ready);
        if pool.has_moved()
            || !self.fleet.is_open()
            || self.is_proven(&pool.target)
            || has_started()
        {
            return None;
        }
        // That can leave two canaries of a template that is no longer wanted. Neither waits for the other.
        let is_in_the_way = |other: &PoolState| match &other.canary {
            Some(template) => pool.canary.is_none() || *template == other.target,
            None => false,
        };
        self.those(|it| {
            !std::ptr::eq(it.pool, pool) && it.sight != Sight::Gone && is_in_the_way(it.pool)
        })
        .next()
    }

    fn is_proven(&self, template: &Digest) -> bool {
        let has_worked = |look: &Look<'_>| look.sighting.is_some_and(|it| it.has_worked);
        self.those(has_worked)
            .any(|look| look.last_template() == Some(template))
    }

    /// Such a broker may be unable to prove a template, and loses nothing by a bad one.
    fn is_empty(&self, look: &Look<'_>) -> bool {
        let known = look.broker.id.as_ref().and_then(|id| self.identity(id));
        match look.broker.phase {
            Phase::Waiting | Phase::Lost => true,
            Phase::Joining { .. } => known.is_some_and(|it| !it.started),
            _ => false,
        }
    }

    /// Whether no data of the pool's can meet that template, now or after a node drain.
    fn is_clear_of(&self, pool: &str, template: &Digest) -> bool {
        self.with_pods_in(pool).all(|look| {
            let has_it = look.has(template);
            look.is_fresh()
                && if self.is_empty(look) {
                    has_it || look.pool.template != *template
                } else {
                    !has_it && look.pool.template != *template
                }
        })
    }
}

impl Editor<'_> {
    pub fn release_canaries(&mut self) {
        let survey = self.survey();
        let is_released = |name: &str, template: &Digest| {
            survey.is_proven(template)
                || (self.restarting_pool() != Some(name) && survey.is_clear_of(name, template))
        };
        let pools = survey.fleet.pools.iter();
        let released = pools
            .filter(|(name, pool)| pool.canary.as_ref().is_some_and(|it| is_released(name, it)));
        for name in Vec::from_iter(released.map(|(name, _)| name.clone())) {
            self.edit_pool(&name, |pool| pool.canary = None);
        }
    }

    /// Say that east has taken a template for a restart that was then called off, and west-0 breaks
    /// and needs that template. East-0 can no longer be spared, so east must make way.
    pub fn revert_idle_canary(&mut self) {
        let survey = self.survey();
        let needs_mending =
            |look: &Look<'_>| survey.is_broken(look) && survey.cause_to_restart(look).is_some();
        let revert = survey.those(needs_mending).find_map(|waiting| {
            let canary = survey.canary_in_the_way_of(waiting.pool)?;
            let (name, template) = (&canary.broker.pool, &canary.pool.template);
            let is_idle = |look: &Look<'_>| {
                look.is_fresh()
                    && look.pod.is_some_and(|pod| !pod.terminating)
                    && (survey.is_empty(look) || !look.has(template))
            };
            let former = survey
                .with_pods_in(name)
                .filter(|it| it.has_worked())
                .find_map(Look::last_template)?;
            let can_revert = canary.pool.canary.as_ref() == Some(template)
                && self.restarting_pool() != Some(name)
                && self.fleet.templates.contains_key(former)
                && survey.with_pods_in(name).all(is_idle);
            can_revert.then(|| (name.clone(), former.clone(), waiting.name.to_owned()))
        });
        if let Some((name, former, waiting)) = revert {
            self.edit_pool(&name, |pool| pool.template = former);
            let entry = self.decision(format!("giving pool {name} its former template back"));
            self.journal.decide(entry.because(format!(
                "none of its data has met the new one, and {waiting} needs that"
            )));
        }
    }

    /// A restart gives its pool the target when it starts, and raises the barrier only when it ends.
    fn restarting_pool(&self) -> Option<&str> {
        let step = self.step.as_ref()?;
        matches!(step.action(), crate::api::Action::Restart { .. }).then_some(&step.pool)
    }
}

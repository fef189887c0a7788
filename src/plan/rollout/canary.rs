//! Keeps a bad template, such as one whose image crashes, within one pool.
//!
//! A pool that takes a template becomes the *canary*. Until a broker has worked with that template,
//! or the pool has given it back, no other pool takes one that is unproven.
//!
//! Say that east-0 has been restarted with a new image, and crashes. Now a node drain takes west-0
//! down. With the new image it would not come back either, and the quorum would be lost.

use crate::api::{Action, Digest};
use crate::plan::observed::{BrokerState, Exit, Sight, Survey};
use crate::plan::record::{Change, Changes, Phase, PoolState};
use crate::plan::steps::{Blocker, Permission, unless};

impl<'a> Survey<'a> {
    pub fn may_take_target(&self, pool: &PoolState) -> Permission<'a> {
        unless(self.canary_in_the_way_of(pool), |canary| {
            Blocker::Canary(canary.pool_name())
        })
    }

    /// One of that pool's brokers.
    fn canary_in_the_way_of(&self, pool: &PoolState) -> Option<&BrokerState<'a>> {
        // A newcomer with no data loses nothing by a bad template, and the canary cannot roll until it has joined.
        let own = || self.those(|it| std::ptr::eq(it.pool, pool));
        let has_only_newcomers =
            || own().any(|it| it.is_joining()) && own().all(|it| self.is_empty(it));
        // With two of three brokers broken, the first to be mended cannot be healthy before the
        // second is. So with no quorum, a pod that is ready has to do for proof.
        let has_started = || {
            !self.serves()
                && self
                    .those(|broker| broker.has(&pool.target))
                    .any(BrokerState::is_ready)
        };
        if pool.has_moved()
            || !self.fleet.is_open()
            || self.is_proven(&pool.target)
            || has_started()
        {
            return None;
        }
        let has_target = |it: &BrokerState<'_>| it.has(&pool.target) && !self.is_empty(it);
        // That can leave two pools on a template that is no longer wanted. Neither waits for the other,
        // but with no quorum the canary goes first: the other may have only a newcomer, which could prove nothing.
        let is_in_the_way = |other: &BrokerState<'_>| match &other.pool.canary {
            // Nor can that newcomer if the spec changes again, and its pool is the first to follow.
            Some(template) if *template == other.pool.target => {
                let mut brokers = self.with_pods_in(other.pool_name());
                pool.canary.is_none()
                    || self.serves()
                    || !brokers.all(|it| it.may_be_taking_an_id())
            }
            // If the spec goes back to a template that a pool still has a pod of, that pool tries it.
            _ if own().any(has_target) => false,
            Some(template) if pool.canary.is_none() => {
                let has_nothing_to_lose = pool.template == *template || has_only_newcomers();
                !(has_nothing_to_lose && self.serves())
            }
            _ => has_target(other) && !other.pool.has_moved(),
        };
        self.find(|broker| {
            !std::ptr::eq(broker.pool, pool) && broker.sight != Sight::Gone && is_in_the_way(broker)
        })
    }

    fn is_proven(&self, template: &Digest) -> bool {
        let has_worked =
            |broker: &BrokerState<'_>| broker.last_seen.is_some_and(|it| it.has_worked);
        self.those(has_worked)
            .any(|broker| broker.last_template() == Some(template))
    }

    fn needs_mending(&self, broker: &BrokerState<'_>) -> bool {
        broker.is_seen() && self.is_broken(broker) && self.cause_to_restart(broker).is_some()
    }

    /// Such a broker may be unable to prove a template, and loses nothing by a bad one.
    fn is_empty(&self, broker: &BrokerState<'_>) -> bool {
        match broker.phase {
            Phase::Waiting | Phase::Lost => true,
            Phase::Leaving | Phase::CalledOff => {
                broker.pod.is_some_and(|pod| pod.exit == Some(Exit::NoData))
            }
            Phase::Joining { is_founder, .. } => match self.identity_of(broker) {
                Some(known) => !known.started,
                // Without a quorum it cannot join, however good its template is. A learner then exits,
                // and one that takes its own id keeps running. A late founder may have data.
                None => {
                    let is_learner = !is_founder && broker.id.is_some();
                    let awaits_an_id = broker.may_be_taking_an_id() && broker.is_running();
                    !self.serves() && !broker.has_worked() && (is_learner || awaits_an_id)
                }
            },
            _ => false,
        }
    }

    /// Whether no data of the pool's can meet that template, now or after a node drain.
    fn is_clear_of(&self, pool: &str, template: &Digest) -> bool {
        self.with_pods_in(pool).all(|broker| {
            let has_it = broker.has(template);
            broker.is_fresh()
                && if self.is_empty(broker) {
                    // Its old pod may yet join, and then has data when it is evicted. But it may be
                    // unable to join until another is mended, and must not hold that up for good.
                    let makes_way = || {
                        !broker.is_joining()
                            && self.any(|it| it.pool_name() != pool && self.needs_mending(it))
                    };
                    has_it || broker.pool.template != *template || makes_way()
                } else {
                    !has_it && broker.pool.template != *template
                }
        })
    }
}

pub fn release(survey: &Survey<'_>) -> Option<Changes> {
    let released = survey.fleet.pools.iter().filter(|(name, pool)| {
        pool.canary.as_ref().is_some_and(|template| {
            survey.is_proven(template)
                || (!is_restarting(survey, name) && survey.is_clear_of(name, template))
        })
    });
    Some(Vec::from_iter(released.map(|(name, pool)| {
        Change::Pool(
            name.clone(),
            PoolState {
                canary: None,
                ..pool.clone()
            },
        )
    })))
}

/// Say that east has taken a template for a restart that was then called off, and west-0 breaks
/// and needs that template. East-0 can no longer be spared, so east must make way.
pub fn revert_if_idle(survey: &Survey<'_>) -> Option<Changes> {
    survey
        .those(|it| survey.needs_mending(it))
        .find_map(|waiting| {
            let canary = survey.canary_in_the_way_of(waiting.pool)?;
            let name = canary.pool_name();
            let template = &canary.pool.template;
            let is_idle = |broker: &BrokerState<'_>| {
                broker.is_fresh()
                    && broker.pod.is_some_and(|pod| !pod.terminating)
                    && (survey.is_empty(broker) || !broker.has(template))
            };
            let mut earlier = survey
                .with_pods_in(name)
                .filter_map(BrokerState::last_template);
            let former = earlier.find(|it| *it != template && survey.is_proven(it))?;
            let can_revert = canary.pool.canary.as_ref() == Some(template)
                && !is_restarting(survey, name)
                && survey.fleet.templates.contains_key(former)
                && survey.with_pods_in(name).all(is_idle);
            can_revert.then(|| {
                let pool = PoolState {
                    template: former.clone(),
                    ..canary.pool.clone()
                };
                let entry = survey
                    .now
                    .decision(format!("giving pool {name} its former template back"));
                let why = format!(
                    "none of its data has met the new one, and {} needs that",
                    waiting.name
                );
                vec![
                    Change::Pool(name.clone(), pool),
                    Change::Decide(entry.because(why)),
                ]
            })
        })
}

/// Gives a pool its target where no restart would. Either all its pods run the target already,
/// as after a revert, or a pod is missing, perhaps because the present template is refused.
pub fn move_idle_pool(survey: &Survey<'_>) -> Option<Changes> {
    let (name, pool) = survey.fleet.pools.iter().find(|(name, pool)| {
        let brokers = || survey.with_pods_in(name);
        !pool.has_moved()
            && brokers().all(BrokerState::is_fresh)
            && (brokers().all(|broker| broker.has(&pool.target))
                || brokers().any(|broker| broker.pod.is_none()))
            && survey.may_take_target(pool).is_ok()
    })?;
    let mut pool = pool.clone();
    pool.take_target();
    Some(vec![
        Change::Pool(name.clone(), pool),
        Change::Barrier(survey.now.read),
    ])
}

/// A restart gives its pool the target when it starts, and raises the barrier only when it ends.
fn is_restarting(survey: &Survey<'_>, pool: &str) -> bool {
    survey
        .record
        .step
        .as_ref()
        .is_some_and(|step| step.pool == pool && matches!(step.action(), Action::Restart { .. }))
}

#[cfg(test)]
mod tests {
    use crate::api::EngineKind;
    use crate::plan::testing::{answer, ask};

    #[test]
    fn a_pool_takes_only_a_template_that_is_proven_or_that_no_other_is_trying() {
        for (scene, expected) in [
            ("ok ok ok", "yes"),
            (
                "ok canary ok",
                "pool b has yet to show that the new template works",
            ),
            (
                "ok canary+new+down ok",
                "pool b has yet to show that the new template works",
            ),
            (
                "down canary+new+down down",
                "pool b has yet to show that the new template works",
            ),
            (
                "ok canary+unseen ok",
                "pool b has yet to show that the new template works",
            ),
            ("ok canary+gone ok", "yes"),
            ("ok canary+new ok", "yes"),
            ("down canary+new+hung down", "yes"),
            (
                "ok canary+new+hung ok",
                "pool b has yet to show that the new template works",
            ),
            ("tries-unwanted tries-unwanted ok", "yes"),
            (
                "tries-unwanted tries-unwanted+new+down ok",
                "pool b has yet to show that the new template works",
            ),
            ("tries-unwanted+new+down tries-unwanted+new+down ok", "yes"),
            (
                "down new+down ok",
                "pool b has yet to show that the new template works",
            ),
            ("new+down tries-unwanted+down ok", "yes"),
            ("unwanted tries-unwanted ok", "yes"),
            ("tries-unwanted+down canary+new+joining+down down", "yes"),
            (
                "tries-unwanted+down canary+new+down down",
                "pool b has yet to show that the new template works",
            ),
            (
                "ok tries-unwanted ok",
                "pool b has yet to show that the new template works",
            ),
            (
                "unwanted+down tries-unwanted+down down",
                "pool b has yet to show that the new template works",
            ),
        ] {
            let found = ask(EngineKind::Etcd, scene, |survey, a| {
                answer(survey.may_take_target(a.pool))
            });
            assert_eq!(found, expected, "{scene}");
        }
    }

    #[test]
    fn a_canary_is_released_by_proof_or_when_no_data_can_meet_its_template() {
        for (scene, expected) in [
            ("canary ok ok", false),
            ("canary+new+down ok ok", false),
            ("canary+new ok ok", true),
            ("canary+new+lost ok ok", true),
            ("canary+lost ok ok", false),
            ("canary+lost down ok", true),
            ("canary+lost unseen ok", false),
            ("canary+new+joining ok ok", false),
            ("canary+new+joining down down", true),
            ("canary+new+joining+down down down", false),
            ("canary+new+added+down down down", true),
            ("canary+new+late+down down down", false),
            ("canary+new+lost+stale ok ok", false),
        ] {
            let found = ask(EngineKind::Etcd, scene, |survey, _| {
                super::release(survey).unwrap().len() == 1
            });
            assert_eq!(found, expected, "{scene}");
        }
    }
}

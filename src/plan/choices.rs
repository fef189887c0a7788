//! Every step that would be both useful and safe now, the most urgent first.
//!
//! Mending comes before growing, growing before shrinking, and restarts of healthy brokers last.

use std::cmp::Reverse;

use super::Traits;
use super::fleet::Phase;
use super::survey::{Look, Survey};
use crate::api::{Action, Spec};
use crate::names::BrokerId;

pub fn choices(
    survey: &Survey<'_>,
    spec: &Spec,
    traits: Traits,
    current: Option<&Action>,
) -> Vec<Action> {
    let chooser = Chooser { survey, traits };
    let mut actions = Vec::new();
    actions.extend(chooser.restarts_of_broken());
    if survey.fleet.founded {
        actions.extend(chooser.resumptions(current));
        actions.extend(chooser.reinstatements());
        actions.extend(chooser.restarts_of_stale_pods());
        actions.extend(chooser.restarts_of_uninvited());
        actions.extend(chooser.promotions());
        actions.extend(chooser.configuration(spec));
        actions.extend(chooser.additions());
        actions.extend(chooser.removals_that_make_way());
        actions.extend(chooser.removals_under_way());
        actions.extend(chooser.removals());
        actions.extend(chooser.rolling_restarts());
    }
    if spec.is_paused() {
        // A step that has begun is finished, and a broker that we drained is not left so.
        actions.retain(|action| Some(action) == current || matches!(action, Action::Resume { .. }));
    }
    actions
}

struct Chooser<'a> {
    survey: &'a Survey<'a>,
    traits: Traits,
}

impl<'a> Chooser<'a> {
    fn brokers(&self, keep: impl Fn(&Look<'_>) -> bool) -> impl Iterator<Item = &'a Look<'a>> {
        self.survey.brokers.iter().filter(move |look| keep(look))
    }

    /// Stopping it costs the engine nothing.
    fn is_broken(&self, look: &Look<'_>) -> bool {
        let survey = self.survey;
        // It may be voting without answering us, if the others alone could not make the quorum.
        let may_be_needed = survey.has_quorum() && !survey.holds_without(look);
        let is_idle = match look.broker.votes() {
            true => !look.has_worked && !may_be_needed,
            false => !look.has_worked || !look.broker.is_nameless(),
        };
        !look.is_running() || (!look.claims_health() && is_idle)
    }

    fn is_due_for_restart(&self, look: &Look<'_>) -> bool {
        let stays = !matches!(look.broker.phase, Phase::Waiting | Phase::Lost);
        stays && self.survey.takes_target(look) && look.wants_restart()
    }

    /// Voters go first: without their quorum, one that is joining could never prove its template.
    fn restarts_of_broken(&self) -> impl Iterator<Item = Action> {
        let mut due: Vec<_> = self
            .brokers(|look| self.is_due_for_restart(look) && self.is_broken(look))
            .filter(|look| self.survey.trusts_target(look.pool, Some(look.name)))
            .collect();
        due.sort_by_key(|look| !look.broker.votes());
        due.into_iter().filter_map(|look| restart(look, true))
    }

    /// The old identity may still run in such a pod, if the engine adds before it removes. One that
    /// is ready and silent is left alone: it votes, and we cannot tell as whom.
    fn restarts_of_stale_pods(&self) -> impl Iterator<Item = Action> {
        let survey = self.survey;
        self.brokers(|look| look.has_stale_pod())
            .filter_map(move |look| {
                if !look.has_worked && !look.runs_predecessor(survey.fleet) {
                    return restart(look, !look.claims_health());
                }
                let is_obscure = look.is_ready() && look.answer().is_none();
                restart(look, !look.answers_as_predecessor(survey.fleet))
                    .filter(|_| !is_obscure && survey.can_stop_predecessor(look))
            })
    }

    /// A process that started with a permit may yet join, though the permit has been withdrawn.
    fn restarts_of_uninvited(&self) -> impl Iterator<Item = Action> {
        self.brokers(|look| look.may_join_uninvited() && self.survey.shows_no_membership(look))
            .filter_map(|look| restart(look, true))
    }

    fn rolling_restarts(&self) -> impl Iterator<Item = Action> {
        let mut due: Vec<_> = self
            .brokers(|look| self.is_due_for_restart(look) && !self.is_broken(look))
            .filter(|look| !look.is_surplus() && self.survey.can_stop(look))
            .collect();
        due.sort_by_key(|look| {
            let pool_has_begun = look.pool.template == look.pool.target;
            (
                look.is_healthy(),
                look.leads(),
                !pool_has_begun,
                Reverse(look.broker.ordinal),
            )
        });
        due.into_iter().filter_map(|look| restart(look, false))
    }

    fn resumptions(&self, current: Option<&Action>) -> impl Iterator<Item = Action> {
        let draining = current.filter(|action| matches!(action, Action::Restart { .. }));
        let draining = draining.and_then(Action::broker);
        let is_drained = |id: &BrokerId| self.survey.identity(id).is_some_and(|it| it.drained);
        // A healthy broker that a person drained is theirs to resume. A dead one would block every
        // later drain.
        let is_ours_to_resume = |look: &Look<'_>| match look.broker.is_restarted() {
            true => look.view.is_some() || !look.seen,
            false => look.view.is_none(),
        };
        self.brokers(move |look| look.broker.phase == Phase::Voter && Some(look.name) != draining)
            .filter(move |look| is_ours_to_resume(look))
            .filter_map(identity)
            .filter(move |(_, id)| is_drained(id))
            .map(|(broker, id)| Action::Resume { broker, id })
    }

    fn is_reinstatable(&self, look: &Look<'_>) -> bool {
        let stays = !look.is_surplus() && !self.survey.is_replaced_by_removal(look, self.traits);
        self.traits.undoes_removals && look.broker.phase == Phase::Leaving && stays
    }

    fn reinstatements(&self) -> impl Iterator<Item = Action> {
        (self
            .brokers(|look| self.is_reinstatable(look))
            .filter_map(identity))
        .map(|(broker, id)| Action::Reinstate { broker, id })
    }

    fn promotions(&self) -> impl Iterator<Item = Action> {
        self.brokers(|look| {
            look.broker.phase == Phase::Learner && look.is_healthy() && !look.is_surplus()
        })
        .filter_map(identity)
        .map(|(broker, id)| Action::Promote { broker, id })
    }

    fn configuration(&self, spec: &Spec) -> Option<Action> {
        let applied = &self.survey.fleet.settings;
        (self.traits.live_settings && *applied != spec.config).then(|| Action::Configure {
            set: spec.config.clone(),
            unset: (applied
                .keys()
                .filter(|key| !spec.config.contains_key(*key))
                .cloned())
            .collect(),
        })
    }

    fn additions(&self) -> Option<Action> {
        let fleet = self.survey.fleet;
        let removals_go_first = !self.traits.adds_before_removing
            && (!fleet.retired.is_empty() || fleet.any(|broker| broker.phase == Phase::Leaving));
        // One whose predecessor still runs may be waiting for the vote that this would bring.
        let is_joining =
            |look: &Look<'_>| look.broker.is_joining() && !look.runs_predecessor(fleet);
        if removals_go_first || self.survey.brokers.iter().any(is_joining) {
            return None;
        }
        let is_recovering = self
            .survey
            .brokers
            .iter()
            .any(|look| look.seen && look.broker.is_restarted() && !look.is_surplus());
        let is_expected =
            |look: &Look<'_>| (self.survey.identities_at(look.name)).any(|known| !known.started);
        let next = self
            .brokers(|look| look.broker.is_waiting() && look.seen && !look.is_surplus())
            .filter(|look| look.broker.replacing || !is_recovering)
            .min_by_key(|look| {
                (
                    !is_expected(look),
                    !look.broker.replacing,
                    look.broker.ordinal,
                )
            })?;
        Some(Action::Add {
            broker: next.name.to_owned(),
        })
    }

    fn is_growing(&self) -> bool {
        let is_coming = |look: &Look<'_>| look.broker.is_waiting() || look.broker.is_joining();
        self.brokers(|look| !look.is_surplus()).any(is_coming)
    }

    /// A removal that has begun must be finished, even if others have died since. Those of them
    /// that are surplus go first, which makes the quorum smaller.
    fn removals_that_make_way(&self) -> impl Iterator<Item = Action> {
        let survey = self.survey;
        let is_blocked = self
            .brokers(|look| look.broker.phase == Phase::Leaving && look.is_healthy_voter())
            .any(|look| !survey.holds_after_removing(look));
        self.brokers(move |look| is_blocked && look.is_surplus() && !look.is_running())
            .filter(|look| survey.can_remove(look))
            .filter_map(identity)
            .map(|(broker, id)| Action::Remove { broker, id })
    }

    fn removals_under_way(&self) -> impl Iterator<Item = Action> {
        let leaving =
            self.brokers(|look| look.broker.phase == Phase::Leaving && !self.is_reinstatable(look));
        let awaits_successor = move |name: &str| {
            let successor = self.survey.look(name).filter(|look| !look.is_surplus());
            self.traits.adds_before_removing && successor.is_some_and(|look| !look.broker.votes())
        };
        let retired = (self.survey.fleet.retired.iter())
            .filter(move |(_, name)| !awaits_successor(name))
            .map(|(id, name)| (name.clone(), id.clone()));
        (retired.chain(leaving.filter_map(identity)))
            .map(|(broker, id)| Action::Remove { broker, id })
    }

    fn removals(&self) -> impl Iterator<Item = Action> {
        let survey = self.survey;
        let is_last_of_pool = |look: &Look<'_>| {
            !survey.others(look).any(|other| {
                other.broker.pool == look.broker.pool && other.broker.ordinal > look.broker.ordinal
            })
        };
        let is_due = |look: &Look<'_>| match look.is_surplus() {
            true => !look.is_healthy_voter() || is_last_of_pool(look),
            false => survey.is_replaced_by_removal(look, self.traits),
        };
        let one_is_leaving = survey.fleet.any(|broker| broker.phase == Phase::Leaving);
        let mut surplus: Vec<_> = self
            .brokers(|look| is_due(look) && !one_is_leaving && survey.can_remove(look))
            // A broker that works stays until those that are to take over from it vote.
            .filter(|look| !look.is_healthy_voter() || !self.is_growing())
            .collect();
        // Shrinking the largest member first keeps the loss of any one survivable for longest.
        let neighbours = |look: &Look<'_>| {
            survey
                .others(look)
                .filter(|other| other.pool.member == look.pool.member)
                .count()
        };
        surplus.sort_by_key(|look| {
            (
                look.is_healthy_voter(),
                Reverse(neighbours(look)),
                look.leads(),
            )
        });
        (surplus.into_iter().filter_map(identity)).map(|(broker, id)| Action::Remove { broker, id })
    }
}

fn identity(look: &Look<'_>) -> Option<(String, BrokerId)> {
    Some((look.name.to_owned(), look.broker.id.clone()?))
}

fn restart(look: &Look<'_>, broken: bool) -> Option<Action> {
    let pod = look.pod.filter(|pod| !pod.terminating)?;
    Some(Action::Restart {
        broker: look.name.to_owned(),
        pod: pod.uid.clone(),
        broken,
    })
}

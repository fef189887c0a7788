//! The one slot for a step, across all members.
//!
//! Whatever a step may do to a broker is noted in the record when it starts. So a step can be
//! called off at any time, and a member that does it late surprises nobody.

use super::cause::Cause;
use super::editor::Editor;
use super::look::Look;
use super::mixed;
use super::record::Step;
use super::record::fleet::{Absence, Fleet, Phase};
use super::record::journal::{End, Entry, Kind};
use super::situation::Situation;
use super::survey::Survey;
use super::want::Goal;
use super::wants::wants;
use crate::api::{Action, Outcome, StepOrder};
use crate::names::BrokerId;
use crate::text::{list, shortened};

/// How far the member that has the step says that it has got.
pub fn outcome<'a>(step: &Step, fleet: &Fleet, now: &'a Situation<'_>) -> Option<&'a Outcome> {
    let report = now.report(&fleet.pools.get(&step.pool)?.member)?;
    let status = report.pools.get(&step.pool)?.step.as_ref()?;
    (status.id == step.order.id).then_some(&status.outcome)
}

/// An action that is both wanted and safe.
type Choice = (Action, Cause);

enum Turn {
    Hold,
    End(End),
    Start(Choice),
}

impl Editor<'_> {
    /// Takes in the result of an engine call that is done. A restart is over only when we see its
    /// pod gone.
    pub fn finish_step(&mut self) {
        let Some(step) = self
            .step
            .as_ref()
            .filter(|it| Goal::of(it.action()) != Goal::Restart)
        else {
            return;
        };
        if let Some(Outcome::Done { id }) = outcome(step, self.fleet, self.now) {
            self.take_result(step.action().clone(), id.clone());
            self.end_step(End::Done);
        }
    }

    fn take_result(&mut self, action: Action, new_id: Option<BrokerId>) {
        let pod = action.broker().and_then(|name| {
            let present = self.survey().look(name)?.pod.map(|pod| pod.uid.clone());
            // Its member may have gone unseen since the step began.
            present.or_else(|| Some(self.sightings.get(name)?.pod.clone()))
        });
        let broker = (action.broker()).and_then(|name| self.fleet.brokers.get_mut(name));
        match (action, broker) {
            (Action::Configure { set, .. }, _) => self.fleet.settings.0 = set,
            (Action::Authorize { accounts }, _) => {
                let clients = self.fleet.clients.get_or_insert_default();
                clients.note_given(&accounts, self.now.read);
            }
            (Action::Compact { .. }, _) => {
                (self.upkeep.relief.iter_mut()).for_each(|relief| relief.is_compacted = true);
            }
            (Action::Checkpoint { entries }, _) => {
                self.fleet
                    .entries_since_change
                    .iter_mut()
                    .for_each(|done| *done += entries);
            }
            (Action::Defragment { broker, .. }, _) => {
                (self.upkeep.relief.iter_mut())
                    .for_each(|it| it.pending.retain(|name| *name != broker));
            }
            (Action::Remove { id, .. }, broker) => {
                self.fleet.retired.remove(&id);
                if let Some(broker) = broker.filter(|broker| broker.id == Some(id)) {
                    broker.renew(self.now.read);
                }
            }
            (Action::Add { .. }, Some(broker)) if broker.is_waiting() => {
                broker.id = new_id;
                broker.phase = Phase::Joining { stale_pod: pod };
            }
            (Action::Promote { id, .. } | Action::Reinstate { id, .. }, Some(broker))
                if broker.id.as_ref() == Some(&id) && broker.phase != Phase::Lost =>
            {
                broker.phase = Phase::Voter;
                broker.replacing = false;
            }
            _ => {}
        }
    }

    /// Starts the next step, or ends the present one if it is over or no longer right.
    pub fn steer(&mut self) {
        let survey = self.survey();
        let turn = match &*self.step {
            None => start_first(self.choices(&survey)),
            Some(step) => self.review(step, &survey),
        };
        match turn {
            Turn::Hold => {}
            Turn::End(end) => self.end_step(end),
            Turn::Start(choice) => self.start_step(choice),
        }
    }

    fn choices(&self, survey: &Survey<'_>) -> Vec<Choice> {
        let wants = wants(survey, self.spec, self.step.as_ref().map(Step::action)).into_iter();
        Vec::from_iter(wants.filter_map(|want| Some((want.action.ok()??, want.cause))))
    }

    fn review(&self, step: &Step, survey: &Survey<'_>) -> Turn {
        let (current, outcome) = (step.action(), outcome(step, self.fleet, self.now));
        let doer = self.fleet.pools.get(&step.pool);
        if !doer.is_some_and(|pool| self.now.is_seen(&pool.member)) {
            return Turn::End(End::CalledOff);
        }
        if is_attained(current, survey) {
            return Turn::End(End::Done);
        }
        match (Goal::of(current), outcome) {
            // A member that has gone back to its earlier version cannot read this step.
            _ if mixed::check_readable(current, self.now).is_err() => {
                return Turn::End(End::CalledOff);
            }
            // While these are being done they are no longer wanted, so only their result ends them.
            (Goal::Defragment | Goal::Lead, None) => return Turn::Hold,
            // Clients pause for each attempt, so the next waits for a new probation.
            (Goal::Lead, Some(_)) => return Turn::End(End::CalledOff),
            _ => {}
        }
        let target = current.broker().and_then(|name| survey.look(name));
        let is_stopping = Goal::of(current) == Goal::Restart
            && (target.and_then(|look| look.pod)).is_some_and(|pod| pod.terminating);
        // A broken broker is restarted out of turn. If that order outlived its recovery, one failed
        // probe could later stop it while the quorum needs it.
        let has_recovered = target.is_some_and(Look::claims_health)
            || matches!(outcome, Some(Outcome::Done { .. }));
        if current.mends() && has_recovered && !is_stopping {
            return Turn::End(End::CalledOff);
        }
        if survey.check_fresh().is_err() {
            return Turn::Hold;
        }

        let mut choices = self.choices(survey);
        let rank = choices.iter().position(|(action, _)| action == current);
        let can_go_on = rank.is_some() && survey.doers(current).any(|pool| pool == step.pool);
        if !can_go_on && !is_stopping {
            return Turn::End(End::CalledOff);
        }
        if outcome.is_none() {
            return Turn::Hold;
        }

        // The member has tried and could not, so the step may be in the way of a more urgent one.
        let moves_brokers =
            |(action, _): &Choice| !matches!(Goal::of(action), Goal::Configure | Goal::Lead);
        let is_mending_due = choices.iter().any(|(action, _)| action.mends());
        let gives_way = match Goal::of(current) {
            // These change nothing that a quorum rests on, so the next can start at once.
            Goal::Add | Goal::Configure => {
                choices.retain(|choice| choice.0 != *current && moves_brokers(choice));
                return start_first(choices);
            }
            Goal::Restart if current.mends() && !is_stopping => false,
            Goal::Restart if is_mending_due => true,
            Goal::Restart => {
                let comes_first = |action| {
                    Goal::of(action).is_urgent_call() || self.restores_copies(action, survey)
                };
                let first = choices.iter().find(|it| !is_stopping && comes_first(&it.0));
                return first.cloned().map_or(Turn::Hold, Turn::Start);
            }
            // Were it to give way to a step that gives way to it, the two would take turns for ever.
            goal if goal.is_urgent_call() => is_mending_due,
            _ => choices.iter().take(rank.unwrap_or(0)).any(moves_brokers),
        };
        if gives_way {
            Turn::End(End::CalledOff)
        } else {
            Turn::Hold
        }
    }

    /// Whether an action may be what a restart is waiting for, and is sure to get under way.
    ///
    /// Say that a partition has its replicas on east-0, north-0 and west-0, and east-0 is down for
    /// good. Redpanda will not spare west-0 until it has moved that replica. That takes the removal
    /// of east-0, and perhaps a new broker to move it to.
    fn restores_copies(&self, action: &Action, survey: &Survey<'_>) -> bool {
        match action {
            Action::Remove { id, .. } => {
                // A removal that has been decided on holds up all others, so it counts as well.
                let staying = survey.those(|look| look.broker.phase != Phase::Leaving);
                let is_in_use = staying.filter_map(Look::answer).any(|it| it.id == *id);
                survey.identity(id).is_some_and(|it| !it.leaving) && !is_in_use
            }
            // One that had to wait would give way to the restart again, and so on for ever.
            Action::Add { .. } => {
                let mut pools = self.now.reports().flat_map(|(_, it)| it.pools.values());
                survey.traits.adds_before_removing && pools.all(|pool| pool.problem.is_none())
            }
            _ => false,
        }
    }

    pub fn end_step(&mut self, end: End) {
        let Some(step) = self.step.take() else { return };
        // One that is called off may have been done, and its result lost.
        if let Action::Defragment { broker, .. } = step.action() {
            (self.upkeep.defragmented).insert(broker.clone(), self.now.time);
        }
        self.journal.end_step(step.order, end, self.now.read);
    }

    fn start_step(&mut self, (action, cause): Choice) {
        let survey = self.survey();
        let Some(pool) = survey.doers(&action).next() else {
            return;
        };
        let target = action.broker().and_then(|name| survey.look(name));
        let moves_pool = target.is_some_and(|look| survey.takes_target(look));
        let summary = describe(&action, &survey);
        let mut entry = Entry::new(self.now.moment(), Kind::Step, &summary);
        entry.broker = action.broker().map(str::to_owned);
        let entry = self.explain(entry, cause, target);
        let step = Step {
            pool: pool.to_owned(),
            heirs: heirs(&action, &survey),
            order: StepOrder {
                id: self.now.read,
                summary,
                action,
            },
        };
        self.end_step(End::CalledOff);
        self.note_what_it_may_do(step.action(), moves_pool);
        self.journal.note(entry);
        *self.step = Some(step);
    }

    /// Adds its cause to an entry, and the person who is behind that.
    pub fn explain(&self, entry: Entry, cause: Cause, look: Option<&Look<'_>>) -> Entry {
        let mut commands = self
            .journal
            .history()
            .iter()
            .filter(|it| it.kind == Kind::Command);
        let request = commands.rfind(|it| cause == Cause::Requested && it.broker == entry.broker);
        Entry {
            who: request.and_then(|request| request.who.clone()),
            ..entry.because(cause.explain(look))
        }
    }

    fn note_what_it_may_do(&mut self, action: &Action, moves_pool: bool) {
        let fleet = &mut *self.fleet;
        // We take leadership off a broker for these, which is not that broker's failure.
        if matches!(
            Goal::of(action),
            Goal::Restart | Goal::Defragment | Goal::Remove
        ) {
            self.upkeep.forget_handovers();
        }
        if matches!(Goal::of(action), Goal::Add | Goal::Promote | Goal::Remove) {
            fleet.entries_since_change = Some(0);
        }
        if matches!(action, Action::Add { .. } | Action::Remove { .. }) {
            // The founders' list is about to be out of date, so one that is late must join instead.
            let late = (fleet.brokers.values_mut()).filter(|it| it.phase == Phase::Founding);
            late.for_each(|broker| broker.phase = Phase::Joining { stale_pod: None });
        }
        match (
            action,
            action.broker().and_then(|name| fleet.brokers.get_mut(name)),
        ) {
            (Action::Restart { pod, .. }, Some(broker)) => {
                if let Some(pool) = fleet.pools.get_mut(&broker.pool).filter(|_| moves_pool) {
                    pool.take_target();
                }
                broker.absence = Some(Absence::Restarted { pod: pod.clone() });
            }
            (Action::Remove { id, .. }, Some(broker)) if broker.id.as_ref() == Some(id) => {
                broker.phase = Phase::Leaving;
            }
            (Action::Defragment { .. }, Some(broker)) => {
                broker.absence = Some(Absence::Defragmenting);
            }
            (Action::Lead { .. }, _) => self.upkeep.note_handover(self.now.time),
            (Action::Authorize { .. }, _) => {
                (fleet.clients.iter_mut()).for_each(|clients| clients.given = None);
            }
            (Action::Configure { set, unset }, _) => {
                let changing =
                    (set.keys()).filter(|key| fleet.settings.0.get(*key) != set.get(*key));
                let touched = Vec::from_iter(changing.chain(unset).cloned());
                fleet.settings.doubt(touched);
            }
            _ => {}
        }
    }
}

fn start_first(choices: Vec<Choice>) -> Turn {
    choices.into_iter().next().map_or(Turn::Hold, Turn::Start)
}

/// The leader may see a step's effect before it hears from the member that did it.
fn is_attained(action: &Action, survey: &Survey<'_>) -> bool {
    let target = action.broker().and_then(|name| survey.look(name));
    match action {
        Action::Restart { pod, .. } => {
            (target.and_then(|look| look.pod)).is_none_or(|present| present.uid != *pod)
        }
        Action::Promote { .. } => target.is_some_and(|look| look.broker.phase == Phase::Voter),
        Action::Remove { id, .. } => {
            !survey.fleet.retired.contains_key(id)
                && target.is_none_or(|look| look.broker.id.as_ref() != Some(id))
        }
        Action::Resume { id, .. } => survey.identity(id).is_some_and(|known| !known.drained),
        Action::Disarm {} => survey.has_quorum() && !survey.is_full(),
        Action::Add { .. }
        | Action::Reinstate { .. }
        | Action::Configure { .. }
        | Action::Authorize { .. }
        | Action::Compact { .. }
        | Action::Checkpoint { .. }
        | Action::Defragment { .. }
        | Action::Lead { .. } => false,
    }
}

/// Leadership moves at a rollout's last restart but one. A broker that starts opens connections to
/// the leader, and a leader that is stopped next may wait for seconds until they time out.
fn heirs(action: &Action, survey: &Survey<'_>) -> Vec<String> {
    let (rolled, behind): (Vec<_>, Vec<_>) = survey
        .those(|look| Some(look.name) != action.broker() && look.broker.phase == Phase::Voter)
        .partition(|look| look.last_template() == Some(&look.pool.target));
    match Goal::of(action) == Goal::Restart && !action.mends() && behind.len() == 1 {
        true => Vec::from_iter(rolled.iter().map(|look| look.name.to_owned())),
        false => Vec::new(),
    }
}

fn describe(action: &Action, survey: &Survey<'_>) -> String {
    match action {
        Action::Restart { broker, .. } if !action.mends() && survey.quorum().needs_everyone() => {
            format!(
                "restarting {broker}; with fewer than three voters, the engine is unavailable meanwhile"
            )
        }
        Action::Restart { broker, .. } => format!("restarting {broker}"),
        Action::Resume { broker, .. } => format!("giving {broker} its work back"),
        Action::Add { broker } => format!("adding {broker} to the engine"),
        Action::Promote { broker, .. } => format!("promoting {broker} to a voter"),
        Action::Remove { broker, id } => format!("removing {broker} (id {id}) from the engine"),
        Action::Reinstate { broker, .. } => format!("calling off the removal of {broker}"),
        Action::Configure { .. } => "applying spec.config".to_owned(),
        Action::Authorize { .. } if survey.traits.has_passwords => {
            "setting the superusers' passwords".to_owned()
        }
        Action::Authorize { accounts } => {
            let named = accounts.clients.iter().map(|it| it.client.name.as_str());
            let shared = accounts.shared.then_some("the shared client");
            match list(named.chain(shared)) {
                all if all.is_empty() => "shutting every client out".to_owned(),
                all => format!("letting in only {}", shortened(all, 200)),
            }
        }
        Action::Checkpoint { .. } => "having every broker take a raft snapshot".to_owned(),
        Action::Compact { revision } => format!("compacting the history up to revision {revision}"),
        Action::Defragment { broker, .. } => format!("defragmenting {broker}"),
        Action::Disarm {} => "ending the alarm of a full database".to_owned(),
        Action::Lead { broker, .. } => format!("handing the engine's leadership to {broker}"),
    }
}

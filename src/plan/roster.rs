//! Keeps the record's pools and brokers in line with the spec, as far as that needs no step.

use std::collections::BTreeSet;

use super::fleet::{Absence, Broker, Phase, PoolState};
use super::survey::{Look, Survey};
use super::{Record, Situation, Traits};
use crate::api::{BrokerTemplate, Digest, Pool, Settings, Spec};

pub fn template_of(spec: &Spec, pool: &Pool, traits: Traits) -> BrokerTemplate {
    BrokerTemplate {
        image: spec.image.clone(),
        config: start_settings(spec, traits),
        resources: spec.resources_of(pool),
        pod_template: spec.pod_template_of(pool),
    }
}

fn start_settings(spec: &Spec, traits: Traits) -> Settings {
    match traits.live_settings {
        true => Settings::new(),
        false => spec.config.clone(),
    }
}

/// The pool and ordinal of every broker that a spec asks for.
pub fn wanted_brokers(spec: &Spec) -> impl Iterator<Item = (&str, u32)> {
    (spec.pools.iter()).flat_map(|pool| (0..pool.replicas).map(|ordinal| (&*pool.name, ordinal)))
}

pub fn follow_spec(record: &mut Record, spec: &Spec, now: &Situation<'_>) {
    let Some(engine) = &mut record.engine else {
        return;
    };
    let fleet = &mut engine.fleet;
    let traits = (now.rules)(spec.engine).traits();

    // A pool that is going still takes the spec's image, as the quorum may need its brokers mended.
    for (_, state) in (fleet.pools.iter_mut()).filter(|(name, _)| spec.pool(name).is_none()) {
        state.wanted = 0;
        if let Some(last) = fleet.templates.get(&state.target) {
            let template = BrokerTemplate {
                image: spec.image.clone(),
                config: start_settings(spec, traits),
                ..BrokerTemplate::clone(last)
            };
            state.target = Digest::of(&template);
            fleet
                .templates
                .insert(state.target.clone(), template.into());
        }
    }
    for pool in &spec.pools {
        let template = template_of(spec, pool, traits);
        let target = Digest::of(&template);
        fleet.templates.insert(target.clone(), template.into());
        let before = fleet.pools.remove(&pool.name);
        let storage = match &before {
            Some(before) if spec.is_paused() => before.storage.clone(),
            _ => spec.storage_of(pool),
        };
        let state = PoolState {
            member: pool.member.clone(),
            storage,
            template: before.map_or_else(|| target.clone(), |before| before.template),
            target,
            wanted: pool.replicas,
        };
        fleet.pools.insert(pool.name.clone(), state);
    }

    // The founders are fixed, since each is started with the list of all.
    if fleet.founded {
        for (pool, ordinal) in wanted_brokers(spec) {
            let broker = fleet.brokers.entry(now.key.broker_name(pool, ordinal));
            broker.or_insert_with(|| Broker::new(pool, ordinal, now.read, Phase::Waiting));
        }
    }
}

/// Where a broker gets its id by starting, one that is no longer wanted may be joining just now.
/// So it loses its permit first, and its pod only when it is sure to have stayed outside.
pub fn call_off_joins(record: &mut Record, now: &Situation<'_>) {
    let Some(survey) = Survey::of(record, now) else {
        return;
    };
    let knows_membership = survey.is_fresh() && survey.membership.is_some();
    let changed = survey.brokers.iter().filter_map(|look| {
        // A member that we cannot see may still hold the permit.
        let is_known = look.seen || !now.members.contains_key(&look.pool.member);
        let is_outside = is_known
            && knows_membership
            && survey.shows_no_membership(look)
            && !look.may_join_uninvited();
        let (incarnation, phase) = match look.broker.phase {
            _ if look.broker.id.is_some() => return None,
            Phase::Joining { .. } if look.is_surplus() => (look.broker.incarnation, Phase::Leaving),
            Phase::Leaving if is_outside => (now.read, Phase::Waiting),
            _ => return None,
        };
        let broker = Broker {
            // Its pod stays for as long as the identity before it may run there.
            replacing: survey.fleet.retired.values().any(|name| name == look.name),
            ..Broker::new(&look.broker.pool, look.broker.ordinal, incarnation, phase)
        };
        Some((look.name.to_owned(), broker))
    });
    let changed = Vec::from_iter(changed);
    if let Some(engine) = record.engine.as_mut().filter(|_| !changed.is_empty()) {
        engine.fleet.brokers.extend(changed);
        record.barrier = now.read;
    }
}

/// Gives up the identities whose data is gone, or that a person wants replaced. It takes a quorum
/// without them: short of one, their volumes are the only hope, and we stall.
pub fn write_off(record: &mut Record, now: &Situation<'_>) {
    let Some(survey) = Survey::of(record, now).filter(|survey| survey.is_fresh()) else {
        return;
    };
    if !survey.fleet.founded || survey.membership.is_none() {
        return;
    }
    let is_dispensable = |look: &&Look<'_>| survey.others(look).any(Look::is_healthy_voter);
    let dispensable = || survey.brokers.iter().filter(is_dispensable);
    let lost = dispensable().filter(|look| look.broker.phase == Phase::Lost);
    let mut names: Vec<_> = lost.map(|look| look.name.to_owned()).collect();
    if names.is_empty() && record.step.is_none() && survey.fleet.retired.is_empty() {
        let traits = (now.rules)(survey.fleet.shape.engine).traits();
        let asked = dispensable().find(|look| {
            // We would not know to give up an id that it is just taking.
            look.broker.is_to_be_replaced()
                && !look.broker.is_nameless()
                && look.broker.phase != Phase::Leaving
                && !survey.is_replaced_by_removal(look, traits)
                && ((look.seen && !look.is_running()) || survey.can_stop(look))
        });
        names.extend(asked.map(|look| look.name.to_owned()));
    }

    let Some(engine) = &mut record.engine else {
        return;
    };
    for name in names {
        let Some(broker) = engine.fleet.brokers.get_mut(&name) else {
            continue;
        };
        engine
            .fleet
            .retired
            .extend(broker.id.take().map(|id| (id, name)));
        broker.renew(now.read);
        record.barrier = now.read;
    }
}

/// Gives a pool its target template where no restart would: all its pods run that template, as
/// after a revert, or a pod is missing, perhaps because the present template is refused.
pub fn move_idle_templates(record: &mut Record, now: &Situation<'_>) {
    let Some(survey) = Survey::of(record, now) else {
        return;
    };
    let movable = survey.fleet.pools.iter().find_map(|(name, pool)| {
        let looks = || survey.with_pods_in(name);
        let podless: Vec<_> = looks()
            .filter(|look| look.pod.is_none())
            .map(|look| look.name.to_owned())
            .collect();
        let has_old_pod = looks().any(|look| look.pod.is_some() && !look.has(&pool.target));
        let may_move = pool.template != pool.target
            && looks().all(|look| look.fresh)
            && (!has_old_pod || !podless.is_empty())
            && survey.trusts_target(pool, None);
        may_move.then(|| (name.clone(), podless))
    });
    let (Some((name, podless)), Some(engine)) = (movable, &mut record.engine) else {
        return;
    };
    if let Some(pool) = engine.fleet.pools.get_mut(&name) {
        pool.template = pool.target.clone();
    }
    // They are the first to try that template, so no other gets it until they are healthy.
    for (_, broker) in engine
        .fleet
        .brokers
        .iter_mut()
        .filter(|(name, _)| podless.contains(name))
    {
        if broker.phase == Phase::Voter && !broker.is_restarted() {
            broker.absence = Some(Absence::Restarted { pod: String::new() });
        }
    }
}

/// Gives a pool its former template back if the restart that moved it was called off. Otherwise it
/// would hold a template that no broker is trying, while another pool took the same.
pub fn take_back_untried_templates(record: &mut Record, now: &Situation<'_>) {
    let Some(survey) = Survey::of(record, now) else {
        return;
    };
    let untried = survey.fleet.pools.iter().filter_map(|(name, pool)| {
        let mut running = survey.with_pods_in(name).map(|look| {
            let is_left_alone = look.fresh && look.has_worked && !look.broker.is_restarted();
            look.pod?.template.as_ref().filter(|_| is_left_alone)
        });
        let former = running.next()??;
        let is_untried = *former != pool.template
            && survey.fleet.templates.contains_key(former)
            && running.all(|template| template == Some(former));
        is_untried.then(|| (name.clone(), former.clone()))
    });
    for (name, former) in Vec::from_iter(untried) {
        let pools = record.engine.as_mut().map(|engine| &mut engine.fleet.pools);
        if let Some(pool) = pools.and_then(|pools| pools.get_mut(&name)) {
            pool.template = former;
            // No other pool gets that template until this member has given it up.
            record.barrier = now.read;
        }
    }
}

/// Forgets the brokers that are neither wanted nor in the engine, and what only they used.
pub fn prune(record: &mut Record, spec: &Spec) {
    let Some(engine) = &mut record.engine else {
        return;
    };
    let fleet = &mut engine.fleet;
    let in_step = record.step.as_ref().and_then(|step| step.action().broker());

    fleet.brokers.retain(|name, broker| {
        let is_wanted = fleet
            .pools
            .get(&broker.pool)
            .is_some_and(|pool| broker.ordinal < pool.wanted);
        let is_in_engine = !broker.is_waiting() || fleet.retired.values().any(|n| n == name);
        is_wanted || is_in_engine || in_step == Some(name)
    });
    // The last broker cannot be replaced, and nobody could take the request back.
    if let [only] = Vec::from_iter(fleet.brokers.values_mut()).as_mut_slice()
        && only.is_to_be_replaced()
    {
        only.request = None;
    }
    fleet.pools.retain(|name, _| {
        let has_step = record.step.as_ref().is_some_and(|step| step.pool == *name);
        let has_brokers = fleet.brokers.values().any(|broker| broker.pool == *name);
        spec.pool(name).is_some() || has_brokers || has_step
    });
    record
        .sightings
        .retain(|name, _| fleet.brokers.get(name).is_some_and(Broker::has_pod));

    let of_pools = fleet
        .pools
        .values()
        .flat_map(|pool| [&pool.template, &pool.target]);
    let of_pods = record
        .sightings
        .values()
        .filter_map(|sighting| sighting.template.as_ref());
    let in_use: BTreeSet<_> = of_pools.chain(of_pods).collect();
    fleet.templates.retain(|digest, _| in_use.contains(digest));
}

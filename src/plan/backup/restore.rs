//! Takes a restore from one stage to the next.
//!
//! Founding from a source, restoring in place and recovering a quorum are all this one operation.
//! Nothing of the old engine is changed before the *switch*, and the switch changes only the record:
//! every broker gets a new directory, and the old ones stay on their volumes.

use std::collections::{BTreeMap, BTreeSet};

use crate::api::{Feature, RestoreSource, Seeded, SeededLog};
use crate::names::MemberName;
use crate::plan::lifecycle::{founding, inquiry};
use crate::plan::observed::{BrokerState, Seeding, Sight, Survey};
use crate::plan::record::journal::End;
use crate::plan::record::{
    Absence, Ancestry, Broker, Change, Changes, Engine, Fleet, LastObservations, MaintenanceState,
    Phase, Purpose, Replication, Restore, RestoreStage, Secrets, Stage, Transition,
};
use crate::plan::rules::Rules;
use crate::plan::steps::{Blocker, Permission, unless};

pub fn advance(survey: &Survey<'_>) -> Option<Changes> {
    let Survey { spec, now, .. } = survey;
    let restore = survey.fleet.restore.as_deref()?;
    let is_founding = restore.purpose == Purpose::Founding;
    let seeding = survey.orders().seeding(now);
    match (&restore.stage, seeding) {
        (RestoreStage::Growing, _) => finish_once_grown(survey, restore),
        (_, Some(Seeding::Done(seeded)))
            if is_founding
                && inquiry::is_clear(survey)
                && founding::source(spec).as_ref() == Some(&restore.source) =>
        {
            switch(survey, restore, seeded)
        }
        // The agent goes on trying, since a store that cannot be read is not an empty store.
        _ if is_founding => follow_source(survey, restore),
        (_, Some(Seeding::NoRoom(why)))
            if let Some(changes) = change_seed(survey, restore, why) =>
        {
            Some(changes)
        }
        (RestoreStage::Preparing, None)
            if let Some(member) = survey
                .fleet
                .member_of(&restore.seed)
                .filter(|member| !now.is_seen(member))
                && let Some(changes) =
                    change_seed(survey, restore, &format!("{member} cannot be seen")) =>
        {
            Some(changes)
        }
        _ if let Some(why) = obstacle_to(survey, restore, seeding) => {
            let entry = now
                .decision(format!("calling off the {}", restore.noun()))
                .because(&why);
            let mut fleet = survey.fleet.clone();
            fleet.end_restore(Some(why));
            Some(vec![Change::Fleet(fleet), Change::Decide(entry)])
        }
        (RestoreStage::Preparing, Some(Seeding::Done(seeded))) if !spec.is_paused() => {
            Some(stop_brokers(survey, restore, seeded))
        }
        (RestoreStage::Stopping(seeded), _) if survey.check_stopped(restore).is_ok() => {
            match seeded {
                Some(seeded) => switch(survey, restore, seeded),
                None => {
                    let copying = Restore {
                        stage: RestoreStage::Copying,
                        ..restore.clone()
                    };
                    Some(vec![carry_on(survey, copying), Change::Barrier(now.read)])
                }
            }
        }
        (RestoreStage::Copying, Some(Seeding::Done(seeded))) => switch(survey, restore, seeded),
        (RestoreStage::Preparing | RestoreStage::Stopping(_) | RestoreStage::Copying, _) => None,
    }
}

fn carry_on(survey: &Survey<'_>, restore: Restore) -> Change {
    Change::Fleet(Fleet {
        restore: Some(restore.into()),
        ..survey.fleet.clone()
    })
}

/// No broker has run yet, so a change of mind costs nothing.
fn follow_source(survey: &Survey<'_>, restore: &Restore) -> Option<Changes> {
    let Survey {
        spec, fleet, now, ..
    } = survey;
    let has_keys = || {
        now.report(fleet.member_of(&restore.seed)?)?
            .has_keys_to(restore.source.store()?)
    };
    let better = founding::seed(spec, &restore.source, now);
    let why = if founding::source(spec).as_ref() != Some(&restore.source) {
        "spec.source has changed"
    } else if !fleet.brokers.contains_key(&restore.seed) {
        "the spec has no place for the broker that was to start it"
    } else if has_keys() == Some(false) && better.is_some_and(|(_, has_keys)| has_keys) {
        "another member has the Secret for the store"
    } else {
        return None;
    };
    Some(founding::begin_anew(survey, why))
}

/// Any broker can start from a backup, if its member has the keys. One that answers has a volume that works.
fn change_seed(survey: &Survey<'_>, restore: &Restore, why: &str) -> Option<Changes> {
    let store = restore
        .source
        .store()
        .filter(|_| survey.now.has_newest_format())?;
    let untried = survey.those(|broker| {
        let has_keys = survey
            .now
            .report(broker.member())
            .and_then(|report| report.has_keys_to(store));
        let is_tried = broker.name == restore.seed || restore.passed_over.contains(broker.name);
        has_keys == Some(true) && !is_tried && !broker.is_surplus()
    });
    let seed = untried.min_by_key(|broker| !broker.is_healthy())?.name;
    let mut next = Restore {
        seed: seed.to_owned(),
        ..restore.clone()
    };
    next.passed_over.insert(restore.seed.clone());
    let entry = survey.now.decision(format!("preparing {seed} instead"));
    Some(vec![
        carry_on(survey, next),
        Change::Decide(entry.because(why)),
    ])
}

fn obstacle_to(
    survey: &Survey<'_>,
    restore: &Restore,
    seeding: Option<&Seeding>,
) -> Option<String> {
    if let Some(Seeding::Failed(why) | Seeding::NoRoom(why)) = seeding {
        return Some(why.clone());
    }
    let name = &restore.seed;
    let Some(seed) = survey.broker(name).filter(|seed| seed.sight != Sight::Gone) else {
        return Some(format!(
            "{name}, which was to start the new engine, is gone"
        ));
    };
    if survey.now.is_dark(seed.member()) {
        // Otherwise it would stop the engine whenever that member came back, perhaps days later.
        Some(format!(
            "{} cannot be seen, and {name} was to start the new engine there",
            seed.member()
        ))
    } else if matches!(restore.source, RestoreSource::Volume { incarnation } if incarnation != seed.incarnation)
    {
        Some(format!("{name} has been replaced meanwhile"))
    } else if would_let_a_revoked_key_in(survey, restore) {
        Some("a client's rights were taken away meanwhile, and the prepared data would give them back; run it again".to_owned())
    } else {
        let is_needless = restore.purpose == Purpose::Recovering
            && restore.stage == RestoreStage::Preparing
            && survey.serves();
        is_needless.then(|| "the engine has its quorum back".to_owned())
    }
}

/// Data with no accounts of ours in it lets any certificate do anything.
fn would_let_a_revoked_key_in(
    Survey {
        spec, fleet, now, ..
    }: &Survey<'_>,
    restore: &Restore,
) -> bool {
    match &restore.accounts {
        // Such data has every client shut out.
        _ if (now.rules)(spec.engine).has(Feature::Roles) => false,
        Some(prepared) => fleet.accounts(spec).revoke_any_of(prepared),
        None => (fleet.clients.is_some() || spec.needs_authentication()) && now.has_newest_format(),
    }
}

fn stop_brokers(survey: &Survey<'_>, restore: &Restore, seeded: &Seeded) -> Changes {
    // Their pods go by our doing, which the history must not take for another's.
    let mut last_seen = survey.record.last_seen.clone();
    last_seen.values_mut().for_each(|pod| pod.was_taken = true);
    let stage = RestoreStage::Stopping((!restore.source.is_in_use()).then(|| seeded.clone()));
    let why = format!(
        "the {} from {} is prepared",
        restore.noun(),
        restore.origin()
    );
    vec![
        Change::EndStep(End::CalledOff, survey.now.read),
        Change::LastSeen(last_seen),
        carry_on(
            survey,
            Restore {
                stage,
                ..restore.clone()
            },
        ),
        Change::Decide(survey.now.decision("stopping every broker").because(why)),
    ]
}

fn switch(survey: &Survey<'_>, restore: &Restore, seeded: &Seeded) -> Option<Changes> {
    let Survey {
        spec,
        fleet: old,
        now,
        ..
    } = *survey;
    let name = &restore.seed;
    let Some(seed) = old.brokers.get(name) else {
        return follow_source(survey, restore);
    };
    let seed = Broker {
        absence: Some(Absence::Starting),
        ..Broker::new(&seed.pool, seed.ordinal, restore.id, Phase::Voter)
    };
    let with_data = survey.those(|broker| broker.has_data());
    let mut fleet = Fleet {
        stage: Stage::Founding,
        // One that was once to be the seed may have a directory named for the restore, and would start from it.
        brokers: founding::brokers(spec, now.key, now.read, &Phase::Waiting),
        retired: BTreeMap::new(),
        restore: Some(Box::new(Restore {
            stage: RestoreStage::Growing,
            notes: seeded.notes.clone(),
            ..restore.clone()
        })),
        ancestry: Some(Box::new(Ancestry {
            replaced: old.timeline(),
            parent: seeded.parent.clone(),
            first_revision: seeded.first_revision,
            directories: with_data
                .map(|broker| (broker.name.to_owned(), broker.incarnation))
                .collect(),
        })),
        prefix_restore: None,
        entries_since_change: None,
        ..old.clone()
    };
    fleet.brokers.insert(name.clone(), seed);
    if survey.rules.has(Feature::Primary) {
        // The primary keeps clients out by itself until it can commit, and for that others must join.
        let log = seeded.log.clone().unwrap_or_default();
        fleet.replication = Some(replication_after(survey, restore, &log).into());
        fleet.stage = Stage::Open {
            cluster_id: log.system,
        };
    }
    // The data lacks any client that was added while it was prepared.
    if let Some(clients) = &mut fleet.clients {
        clients.given = None;
    }
    let secrets = Secrets {
        token: survey.secrets.token_after(restore.id),
        ..survey.secrets.clone()
    };
    let mut why = format!("it has the data from {}", restore.origin());

    if seeded.revision != seeded.first_revision {
        why += &format!(
            "; its revision {} is now {}",
            seeded.revision, seeded.first_revision
        );
    }
    let mut changes = vec![
        Change::Engine(Engine { secrets, fleet }),
        Change::LastSeen(LastObservations::new()),
        Change::Maintenance(MaintenanceState::default()),
        Change::Decide(
            now.decision(format!("starting a new engine in {name}"))
                .about(name)
                .because(why),
        ),
    ];
    changes.extend(
        seeded
            .notes
            .iter()
            .map(|note| Change::Note(now.decision(note))),
    );
    Some(changes)
}

/// Only the seed has data, so it is chosen as a founder is.
fn replication_after(
    Survey {
        spec, fleet, now, ..
    }: &Survey<'_>,
    restore: &Restore,
    log: &SeededLog,
) -> Replication {
    let old = fleet.replication.as_deref().filter(|_| fleet.is_open());
    Replication {
        serial: now.read,
        timeline: old
            .map_or(0, |it| it.timeline)
            .max(log.timeline)
            .saturating_add(1),
        transition: Some(Transition::Founding { founder: None }),
        minimum_members: spec.members_to_commit(),
        settings: old.map_or(&spec.config, |it| &it.settings).clone(),
        origin: restore.id,
        unbranched_since: restore.id,
        ..Replication::default()
    }
}

/// The brokers of a member that cannot be seen join whenever it returns, as ordinary work. So
/// does one whose volume is full, once it has room.
fn finish_once_grown(survey: &Survey<'_>, restore: &Restore) -> Option<Changes> {
    let has_arrived = |broker: &BrokerState<'_>| {
        (broker.votes() && broker.absence.is_none()) || survey.has_full_volume(broker)
    };
    let shuts_clients_out = || survey.rules.has(Feature::Roles) && survey.authorization().is_some();
    let is_grown = survey.fleet.is_open()
        && survey.check_fresh().is_ok()
        && !shuts_clients_out()
        && survey.those(BrokerState::is_seen).all(has_arrived);
    let mut fleet = is_grown.then(|| survey.fleet.clone())?;
    fleet.end_restore(None);
    let entry = survey
        .now
        .decision(format!("the {} is done", restore.noun()));
    Some(vec![Change::Fleet(fleet), Change::Note(entry)])
}

/// The members in which brokers may still run, if those could serve by themselves.
pub fn could_serve_alone<'a>(
    fleet: &'a Fleet,
    rules: &dyn Rules,
    is_off: impl Fn(&MemberName) -> bool,
) -> BTreeSet<&'a MemberName> {
    let mut off = 0;
    let mut running = Vec::new();
    for (name, broker) in fleet
        .brokers
        .iter()
        .filter(|(_, broker)| !broker.is_waiting())
    {
        // When in doubt, one that is off has no vote, and one that may run has. One that is `Lost` may have been a learner.
        match fleet.member_of(name).filter(|member| !is_off(member)) {
            Some(member) => running.push(member),
            None => off += usize::from(broker.phase == Phase::Voter),
        }
    }
    let is_enough = rules
        .availability()
        .is_enough(running.len(), running.len() + off);
    // After `member recover`, one that has not been heard may have voters that the record lacks, unless a person has given it up.
    let hosts = fleet.pools.values().map(|pool| &pool.member);
    let is_unheard = |member| {
        fleet
            .group_recovery
            .as_ref()
            .is_some_and(|it| !it.is_overruled && it.unheard.contains(member))
    };
    let unknown = hosts.filter(|member| is_unheard(*member) && !is_off(member));
    running
        .into_iter()
        .filter(|_| is_enough)
        .chain(unknown)
        .collect()
}

impl<'a> Survey<'a> {
    /// Whether the old engine is sure to take no more writes.
    ///
    /// Say that west and north cannot be seen, and only east-0 has stopped. The other two are a
    /// quorum, so their clients could go on writing to an engine that we have given up. We wait for
    /// them, unless a person has said that they are lost. One unseen voter of three can do no harm,
    /// and is stopped when its member returns.
    pub fn check_stopped(&self, restore: &Restore) -> Permission<'a> {
        self.check_fresh()?;
        let running = self.find(|broker| broker.pod.is_some());
        unless(running, |broker| Blocker::StillRuns(broker.name))?;
        let seed = self.broker(&restore.seed).filter(|seed| !seed.is_seen());
        unless(seed, |seed| Blocker::Unseen(seed.member()))?;

        let mut unseen = could_serve_alone(self.fleet, self.rules, |member| {
            restore.lost.contains(member)
                || self
                    .those(BrokerState::is_seen)
                    .any(|it| it.pool.member == *member)
        });
        unless(unseen.pop_first(), Blocker::Unseen)
    }
}

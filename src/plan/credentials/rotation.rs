//! Replaces an engine's CAs.
//!
//! A broker reads its CAs only when it starts. So a stage that changes what brokers trust puts a
//! mark in their template, and an ordinary rollout does the rest.

use std::collections::BTreeSet;

use crate::api::labels;
use crate::plan::observed::Survey;
use crate::plan::record::{Change, Changes, Fleet, Rotation, RotationStage, Secrets};
use crate::plan::steps::{Blocker, Permission, unless};

/// What the brokers' templates are to be marked with. The last rotation's mark stays when it is
/// over, since taking it off would be one more rollout.
pub fn trust_mark(secrets: &Secrets, fleet: &Fleet) -> Option<String> {
    let Some(rotation) = &secrets.rotation else {
        let mut targets = (fleet.pools.values()).flat_map(|it| fleet.templates.get(&it.target));
        return targets.find_map(|it| it.pod_template.annotations.get(labels::TRUST).cloned());
    };
    Some(match rotation.stage {
        RotationStage::Dropping => format!("new-{}", rotation.id),
        _ => format!("both-{}", rotation.id),
    })
}

pub fn advance(survey: &Survey<'_>) -> Option<Changes> {
    let Rotation { id, next, stage } = survey.secrets.rotation.as_deref()?;
    let (next_stage, what, why) = match stage {
        RotationStage::Trusting => (
            Some(RotationStage::Issuing),
            "giving peers and clients certificates from the new CAs",
            "every broker trusts both",
        ),
        RotationStage::Issuing => (
            Some(RotationStage::Awaiting),
            "waiting for `rotate --ca --drop-old`",
            "every member has the new certificates",
        ),
        RotationStage::Awaiting => return None,
        RotationStage::Dropping => (
            None,
            "the CAs are replaced",
            "no broker trusts the old ones",
        ),
    };
    survey.check_stage_is_done().ok()?;
    let mut engine = survey.record.engine()?.clone();
    engine.secrets.rotation = next_stage.map(|stage| {
        Box::new(Rotation {
            id: *id,
            next: next.clone(),
            stage,
        })
    });
    if next_stage.is_none() {
        let old = engine.secrets.authorities.replace(next.clone());
        // A CA of the user's may have been renewed with its old key.
        if old.is_some_and(|old| {
            old.clients.key != next.clients.key && old.peers.key != next.peers.key
        }) {
            engine
                .fleet
                .custody
                .left_with_authorities
                .retain(|_, left| *left >= *id);
        }
    }
    Some(vec![
        Change::Engine(engine),
        Change::Decide(survey.now.decision(what).because(why)),
    ])
}

impl<'a> Survey<'a> {
    /// Say that west is dark, and its broker trusts only the old CA. If the others went on to present
    /// new certificates, it could never rejoin. A member with no broker counts too, since its
    /// applications read their certificates from its Secrets.
    pub fn check_stage_is_done(&self) -> Permission<'a> {
        let members = || self.now.members.keys();
        let hosts = self.brokers.iter().map(|broker| broker.member());
        let unseen = members()
            .chain(hosts)
            .find(|member| !self.now.is_seen(member));
        unless(unseen, Blocker::Unseen)?;

        let has_written_all = |member| {
            self.fresh_report(member).is_some_and(|report| {
                report.problem.is_none() && report.pools.values().all(|it| it.problem.is_none())
            })
        };
        let behind = BTreeSet::from_iter(members().filter(|it| !has_written_all(it)));
        unless(
            Some(behind).filter(|it| !it.is_empty()),
            Blocker::Unconfirmed,
        )?;

        let mut unproven = self.those(|broker| {
            let is_rolled = broker.has(&broker.pool.target) && broker.absence.is_none();
            broker.has_pod() && !(is_rolled && broker.is_healthy())
        });
        unless(unproven.next(), |broker| Blocker::Returning(broker.name))
    }
}

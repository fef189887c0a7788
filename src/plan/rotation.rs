//! Replaces an engine's CAs, or one client's key.
//!
//! A broker reads its CAs only when it starts. So a stage that changes what brokers trust puts a
//! mark in their template, and an ordinary rollout does the rest.

use std::collections::BTreeSet;

use super::blocker::{Blocker, unless};
use super::editor::Editor;
use super::record::fleet::Fleet;
use super::record::journal::{Asker, Entry, Kind, Moment};
use super::record::{Engine, Life, Record};
use super::safety::Consent;
use super::secrets::{Authorities, Rotation, RotationStage, Secrets};
use super::survey::Survey;
use crate::api::{Client, Rotate, Spec, labels};
use crate::names::Revision;
use crate::text::list;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("it has no engine that serves yet")]
    NoEngine,
    #[error("it has TLS off, and so no certificates")]
    NoTls,
    #[error("spec.paused is set; take it off")]
    Paused,
    #[error(
        "it has no spec.clients; NAME-client is replaced by --ca, and in Redpanda by --client client"
    )]
    NoClients,
    #[error("spec.clients has no {name}; it has {known}")]
    NoSuchClient { name: String, known: String },
    #[error(
        "its CA is the one in the Secret {0}; put a new one there, and the rotation begins by itself"
    )]
    OwnAuthority(String),
    #[error("that rotation is not under way; begin one with `rotate --ca`")]
    NoRotation,
    #[error("not every member has the new certificates yet; wait for that with `rotate --ca`")]
    TooEarly,
}

/// The record with a person's request in it. `fresh` is used if it begins to replace the CAs.
pub fn note(
    record: &Record,
    rotate: &Rotate,
    fresh: Option<Authorities>,
    asker: Asker,
    moment: Moment,
) -> Result<Record, Refusal> {
    let mut next = record.clone();
    let Life::Running(_, engine) = &mut next.life else {
        return Err(Refusal::NoEngine);
    };
    let command = match rotate {
        _ if !engine.fleet.is_open() => return Err(Refusal::NoEngine),
        _ if record.spec().is_some_and(|it| it.is_paused()) => return Err(Refusal::Paused),
        Rotate::Client(name) => {
            engine.renew_key(name, moment.read)?;
            format!("rotate --client {name}")
        }
        Rotate::Authorities if engine.secrets.rotation.is_some() => return Ok(next),
        Rotate::Authorities
            if let Some(secret) = record.spec().as_ref().and_then(Spec::authority_secret) =>
        {
            return Err(Refusal::OwnAuthority(secret.to_owned()));
        }
        Rotate::Authorities => {
            engine.secrets.rotation = Some(Box::new(Rotation {
                id: moment.read,
                next: fresh.ok_or(Refusal::NoTls)?,
                stage: RotationStage::Trusting,
            }));
            "rotate --ca".to_owned()
        }
        Rotate::DropOld(id) => {
            let rotation = engine.secrets.rotation.as_mut().filter(|it| it.id == *id);
            let stage = &mut rotation.ok_or(Refusal::NoRotation)?.stage;
            match stage {
                RotationStage::Trusting | RotationStage::Issuing => return Err(Refusal::TooEarly),
                RotationStage::Awaiting => *stage = RotationStage::Dropping,
                RotationStage::Dropping => return Ok(next),
            }
            "rotate --ca --drop-old".to_owned()
        }
    };
    (next.journal).decide(Entry::new(moment, Kind::Command, command).asked_by(asker));
    Ok(next)
}

impl Engine {
    fn renew_key(&mut self, name: &str, key: Revision) -> Result<(), Refusal> {
        let clients = self.fleet.clients.as_mut().ok_or(Refusal::NoClients)?;
        let known = list(clients.keys.keys());
        match clients.keys.get_mut(name) {
            Some(old) => *old = key,
            None if name == Client::SHARED && !clients.is_shared_retired => {
                clients.shared_key = Some(key)
            }
            None if known.is_empty() => return Err(Refusal::NoClients),
            None => {
                let name = name.to_owned();
                return Err(Refusal::NoSuchClient { name, known });
            }
        }
        clients.is_revoking = true;
        Ok(())
    }
}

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

impl Editor<'_> {
    pub fn advance_rotation(&mut self) {
        let Some(stage) = self.secrets.rotation.as_ref().map(|it| it.stage) else {
            return;
        };
        let (next, what, why) = match stage {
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
            RotationStage::Awaiting => return,
            RotationStage::Dropping => (
                None,
                "the CAs are replaced",
                "no broker trusts the old ones",
            ),
        };
        let barrier = self.journal.barrier();
        if self.survey().check_stage_is_done(barrier).is_err() {
            return;
        }
        self.journal.decide(self.decision(what).because(why));
        match (self.secrets.rotation.take(), next) {
            (Some(rotation), Some(stage)) => {
                self.secrets.rotation = Some(Box::new(Rotation { stage, ..*rotation }));
            }
            (Some(rotation), None) => {
                let Rotation { id, next, .. } = *rotation;
                // A CA of the user's may have been renewed with its old key.
                let is_new = |old: &Authorities| {
                    old.clients.key != next.clients.key && old.peers.key != next.peers.key
                };
                if self.secrets.authorities.as_ref().is_some_and(is_new) {
                    self.fleet
                        .custody
                        .left_with_authorities
                        .retain(|_, left| *left >= id);
                }
                self.secrets.authorities = Some(next);
            }
            (None, _) => {}
        }
    }
}

impl<'a> Survey<'a> {
    /// Say that west is dark, and its broker trusts only the old CA. If the others went on to present
    /// new certificates, it could never rejoin. A member with no broker counts too, since its
    /// applications read their certificates from its Secrets.
    pub fn check_stage_is_done(&self, barrier: Revision) -> Consent<'a> {
        let (now, members) = (self.now, || self.now.members.keys());
        let hosts = self.brokers.iter().map(|look| &look.pool.member);
        let unseen = members().chain(hosts).find(|member| !now.is_seen(member));
        unless(unseen, Blocker::Unseen)?;

        let has_written_all = |member| {
            now.report_after(member, barrier).is_some_and(|report| {
                report.problem.is_none() && report.pools.values().all(|it| it.problem.is_none())
            })
        };
        let behind = BTreeSet::from_iter(members().filter(|it| !has_written_all(it)));
        unless(
            Some(behind).filter(|it| !it.is_empty()),
            Blocker::Unconfirmed,
        )?;

        let mut unproven = self.those(|look| {
            let is_rolled = look.has(&look.pool.target) && look.broker.absence.is_none();
            look.broker.has_pod() && !(is_rolled && look.is_healthy())
        });
        unless(unproven.next(), |look| Blocker::Returning(look.name))
    }
}

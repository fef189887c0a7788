//! What applying a spec would do, found by running the planner on it and writing nothing.
//!
//! No rule is repeated here. The spec goes through [`plan`] as if one member had reported it, and
//! the steps are those that the planner then takes in a [`DryRun`].

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::dry_run::DryRun;
use crate::api::{
    Action, ConditionType, DeletionPolicy, Difference, Feature, Reason, Spec, Verdict,
};
use crate::names::{ClusterKey, MemberName, Revision};
use crate::plan::admission::{agreement, settings};
use crate::plan::observed::{BrokerState, CopyReport, Presence, Situation, Survey};
use crate::plan::pass::plan;
use crate::plan::record::journal::{Entry, Kind};
use crate::plan::record::{Origin, Record, Secrets};
use crate::plan::status::summary;
use crate::text::list;

/// A spec that has not been applied, as `member` would report it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Proposal {
    pub key: ClusterKey,
    pub member: MemberName,
    pub copy: CopyReport,
}

/// It is also what `plan -o json` prints, so its fields stay.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Preview {
    /// Why the spec would not be accepted. Nothing else is known then.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refusal: Option<String>,
    /// No spec is in force under its name.
    pub is_new: bool,
    pub changes: Vec<Difference>,
    pub steps: Vec<Foreseen>,
    /// What would hold the work up, if the members and the brokers stay as they are now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub blocker: Option<Wait>,
    /// Why the work would not end even with every member back and every broker healthy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dead_end: Option<String>,
    /// As the condition `FaultTolerant` would say it in the end.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fault_tolerance: Option<Verdict>,
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Wait {
    /// How many of the steps can be done before it.
    pub after_steps: usize,
    pub message: String,
}

/// A step, or another decision that the history would show.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Foreseen {
    pub what: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub why: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub broker: Option<String>,
    /// Of a step in an engine that serves.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub margin: Option<Margin>,
}

/// How the engine's quorum stands while a step is done.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Margin {
    Outage,
    /// So many more voters could stop.
    Spare(usize),
}

impl Preview {
    pub fn refused(why: impl Into<String>) -> Self {
        Self {
            refusal: Some(why.into()),
            ..Self::default()
        }
    }
}

pub fn preview(last: Option<&Record>, proposal: &Proposal, now: &Situation<'_>) -> Preview {
    let now = &Situation {
        members: now.members.clone(),
        // A group that has written nothing yet must not seem recovered at each turn of the dry run.
        read: now.read.max(Revision {
            epoch: now.epoch,
            index: 0,
        }),
        fresh_secrets: &|shape| {
            Some(Secrets {
                authorities: shape.tls.then(Default::default),
                ..Secrets::default()
            })
        },
        ..*now
    };
    let (accepted, spec) = match accept(last, proposal, now) {
        Ok(accepted) => accepted,
        Err(why) => return Preview::refused(why),
    };
    let specs = last.and_then(Record::raw_spec).zip(accepted.raw_spec());
    let mut preview = Preview {
        is_new: specs.is_none(),
        changes: specs
            .map(|(old, new)| old.differences(new))
            .unwrap_or_default(),
        notes: notes(last, proposal, &spec, now),
        ..Preview::default()
    };

    let mut dry_run = DryRun::new(accepted, now);
    dry_run.run(|entry, record, now| preview.steps.push(foresee(entry, record, now)));
    preview.blocker = hindrance(&dry_run.record).map(|message| Wait {
        after_steps: preview.steps.len(),
        message,
    });
    dry_run.mend_everything();
    dry_run.run(|entry, record, now| preview.steps.push(foresee(entry, record, now)));
    preview.dead_end = hindrance(&dry_run.record).filter(|_| !awaits_promote(&dry_run.record));
    if preview.dead_end.is_none() {
        preview.fault_tolerance =
            (dry_run.record.summary.verdicts).remove(&ConditionType::FaultTolerant);
    }
    preview
}

/// The record once the proposal is in force. Other authors could only delay that, so they are
/// left out.
fn accept(
    last: Option<&Record>,
    proposal: &Proposal,
    now: &Situation<'_>,
) -> Result<(Record, Spec), String> {
    let mut record = last.cloned().unwrap_or_default();
    if record.teardown().is_some() {
        return Err(
            "a StretchCluster of this name is being deleted; wait until it has gone".to_owned(),
        );
    }
    let mut members = now.members.clone();
    for (name, member) in &mut members {
        // Each must apply the same before anything begins, and that is its consent.
        if agreement::live_authors(&record).any(|(author, _)| author == name) {
            let consent = Arc::make_mut(&mut member.consents).entry(now.key.namespace.to_string());
            consent.or_default().trusts_members = true;
        }
        if let Presence::Seen(report) = &mut member.presence {
            Arc::make_mut(report).copy = (*name == proposal.member).then(|| proposal.copy.clone());
        }
    }
    record.copies.clear();
    let next = plan(Some(&record), &Situation { members, ..*now }).unwrap_or_default();
    let is_in_force = next.spec_digest().as_ref() == Some(&proposal.copy.digest);
    match (next.spec().filter(|_| is_in_force), stall(&next)) {
        (Some(spec), _) => Ok((next, spec)),
        (None, Some(why)) if now.is_seen(&proposal.member) => Err(why.message.clone()),
        (None, _) => Err(format!(
            "the leader has no report from {}, so a spec that is applied there would wait; use another member",
            proposal.member
        )),
    }
}

fn stall(record: &Record) -> Option<&Verdict> {
    (record.summary.verdicts.get(&ConditionType::Stalled)).filter(|it| it.is_true())
}

/// Why work is left in a record that the planner no longer changes.
fn hindrance(record: &Record) -> Option<String> {
    let progressing = record.summary.verdicts.get(&ConditionType::Progressing)?;
    let refusal = stall(record).filter(|it| {
        [
            Reason::NoConsent,
            Reason::NotManaged,
            Reason::AuthorityUnusable,
        ]
        .contains(&it.reason)
    });
    let work = summary::leaves_work(progressing).then(|| stall(record).unwrap_or(progressing));
    Some(work.or(refusal)?.message.clone())
}

/// To follow a server until a person ends that is what the spec asks for.
fn awaits_promote(record: &Record) -> bool {
    let progressing = record.summary.verdicts.get(&ConditionType::Progressing);
    stall(record).is_none() && progressing.is_some_and(|it| it.reason == Reason::Following)
}

fn foresee(entry: &Entry, record: &Record, now: &Situation<'_>) -> Foreseen {
    let step =
        (record.step.as_ref()).filter(|it| entry.kind == Kind::Step && it.order.id == entry.id);
    let spec = record.spec();
    let survey = spec
        .as_ref()
        .and_then(|spec| Survey::of(record, spec, now))
        .filter(|survey| survey.fleet.is_open());
    Foreseen {
        what: entry.what.clone(),
        why: entry.why.clone(),
        broker: entry.broker.clone(),
        margin: (step.zip(survey)).map(|(step, survey)| margin(step.action(), &survey)),
    }
}

fn margin(action: &Action, survey: &Survey<'_>) -> Margin {
    let goes = |broker: &BrokerState<'_>| match action {
        Action::Remove { id, .. } => broker.id.as_ref() == Some(id),
        _ => action.takes_down() == Some(broker.name),
    };
    let works = |broker: &BrokerState<'_>| broker.is_healthy_voter() && !goes(broker);
    let spare = survey
        .rules
        .availability()
        .margin(survey, &works, Some(action));
    spare.map_or(Margin::Outage, Margin::Spare)
}

/// What a person should know, and the steps do not show.
fn notes(
    last: Option<&Record>,
    proposal: &Proposal,
    spec: &Spec,
    now: &Situation<'_>,
) -> Vec<String> {
    let rules = (now.rules)(spec.engine);
    let mut notes = settings::warnings(spec, rules);
    let Some((record, before)) = last.and_then(|it| Some((it, it.spec()?))) else {
        notes.push("if a member has kept the volumes of an earlier engine of this name, that engine is adopted instead".to_owned());
        notes.extend(spec.backup.iter().map(|it| {
            format!(
                "nothing is founded if {} has backups of this name that spec.source lacks",
                it.store.url
            )
        }));
        notes.extend(spec.source_secret().map(|_| {
            "the server of spec.source is taken to be fit; the brokers check that before they copy it".to_owned()
        }));
        return notes;
    };
    let (here, digest) = (&proposal.member, &proposal.copy.digest);
    let is_change = record.spec_digest().as_ref() != Some(digest);
    let others = agreement::live_authors(record)
        .filter(|(member, it)| *member != here && it.digest != *digest);
    let others = list(others.map(|(member, _)| member));
    let own = record.copies.get(here);
    let is_dropped = |pool: &str, ordinal| spec.pool(pool).is_none_or(|it| ordinal >= it.replicas);
    let mut note_if = |holds: bool, note: &str| notes.extend(holds.then(|| note.to_owned()));
    note_if(
        is_change && !others.is_empty(),
        &format!("nothing begins until the same is applied in {others}"),
    );
    note_if(
        is_change && own.is_some_and(|copy| copy.digest == *digest && !copy.edited),
        &format!(
            "the copy in {here} holds this spec already, and only a copy that changes is a proposal; \
                 delete that copy and apply it again"
        ),
    );
    note_if(
        own.is_some_and(|copy| copy.origin == Origin::Mirror),
        &format!("the copy in {here} is a mirror: applying there makes it an author"),
    );
    note_if(
        rules.has(Feature::LiveSettings) && before.config != spec.config,
        "the engine judges spec.config when it is applied; if it then asks for a restart, every \
         broker is restarted in turn",
    );
    note_if(
        before
            .brokers()
            .any(|(pool, ordinal)| is_dropped(pool, ordinal)),
        "a broker that is removed leaves its volume behind",
    );
    note_if(
        before.image != spec.image && rules.version_of(&spec.image).is_none(),
        "spec.image names no version, so a pod finds that out first; if the brokers cannot move to \
         it, none is restarted",
    );
    note_if(
        before.authority_secret() != spec.authority_secret(),
        "the CAs are replaced, which ends with `rotate --ca --drop-old`",
    );
    note_if(
        before.has_shared_client() && !spec.has_shared_client(),
        &format!(
            "every application that still uses {}-client is shut out",
            now.key.name
        ),
    );
    note_if(
        before.deletion_policy() == DeletionPolicy::Retain
            && spec.deletion_policy() == DeletionPolicy::Delete,
        "deleting the StretchCluster will then delete its data",
    );
    notes.extend(rules.notes_on_change(now.key, &before, spec));
    notes
}

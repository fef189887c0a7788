//! Events on this member's copy, for what has changed in its record.

use std::collections::HashMap;

use k8s_openapi::api::core::v1::ObjectReference;
use kube::runtime::events::{Event, EventType, Recorder, Reporter};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use crate::api::{ConditionType, Digest, Reason, Verdict};
use crate::cluster::Object;
use crate::engine;
use crate::names::{ClusterKey, MemberName, Revision};
use crate::plan::journal::Kind;
use crate::plan::{self, Record};

/// In bytes. The API server refuses an Event with a longer one.
const LONGEST_NOTE: usize = 1024;

/// A lost member is news of every StretchCluster at once, and no status is to wait for those Events.
const MOST_WAITING: usize = 4096;

pub struct Events {
    waiting: mpsc::Sender<(Event, ObjectReference)>,
    told: Mutex<HashMap<ClusterKey, Told>>,
    _writer: AbortOnDropHandle<()>,
}

/// The parts of a record that make news when they change.
#[derive(Default)]
struct Told {
    spec: Option<Digest>,
    started: Option<Revision>,
    ended: Option<Revision>,
    drift: Option<Verdict>,
    stall: Option<Reason>,
    faults: Vec<Reason>,
}

impl Told {
    fn of(record: &Record) -> Self {
        let verdict = |condition| record.summary.verdicts.get(&condition);
        let ended = record.journal.last_step().map(|step| step.id);
        Self {
            spec: record.spec_digest(),
            started: record.step.as_ref().map(|step| step.order.id).or(ended),
            ended,
            drift: (verdict(ConditionType::SpecSynced)
                .filter(|verdict| verdict.holds == Some(false)))
            .cloned(),
            stall: (verdict(ConditionType::Stalled).filter(|verdict| verdict.is_true()))
                .map(|verdict| verdict.reason),
            faults: record
                .summary
                .verdicts
                .iter()
                .filter(is_a_fault)
                .map(|(_, it)| it.reason)
                .collect(),
        }
    }
}

fn is_a_fault((condition, verdict): &(&ConditionType, &Verdict)) -> bool {
    match condition {
        ConditionType::Degraded => verdict.is_true(),
        ConditionType::Available => verdict.reason == Reason::EngineQuorumLost,
        ConditionType::BackedUp => {
            matches!(verdict.reason, Reason::BackupFailing | Reason::TrialFailed)
        }
        _ => false,
    }
}

impl Events {
    pub fn new(client: kube::Client, member: &MemberName) -> Self {
        let reporter = Reporter {
            controller: "stretchplane.dev/operator".to_owned(),
            instance: Some(member.to_string()),
        };
        let (waiting, mut next) = mpsc::channel::<(Event, ObjectReference)>(MOST_WAITING);
        let write = async move {
            while let Some((event, regarding)) = next.recv().await {
                // A recorder that is kept would fold Events of one reason, and drop their notes.
                let recorder = Recorder::new(client.clone(), reporter.clone());
                if let Err(error) = recorder.publish(&event, &regarding).await {
                    tracing::warn!("cannot record the Event {}: {error}", event.reason);
                }
            }
        };
        Self {
            waiting,
            told: Mutex::default(),
            _writer: AbortOnDropHandle::new(tokio::spawn(write)),
        }
    }

    /// What a replica finds when it starts was told by the one before, unless the copy `is_new`.
    pub fn tell(&self, copy: &Object, record: &Record, is_new: bool) {
        let before = self
            .told
            .lock()
            .insert(copy.cluster.clone(), Told::of(record));
        let Some(before) = before.or_else(|| is_new.then(Told::default)) else {
            return;
        };
        for (type_, reason, note) in news(&before, record) {
            let regarding = ObjectReference {
                api_version: Some(copy.kind.resource().api_version),
                kind: Some(copy.kind.to_string()),
                namespace: Some(copy.cluster.namespace.to_string()),
                name: Some(copy.name.to_string()),
                uid: Some(copy.uid.to_string()),
                ..ObjectReference::default()
            };
            let event = Event {
                type_,
                reason,
                note: Some(note[..note.floor_char_boundary(LONGEST_NOTE)].to_owned()),
                action: "Reconcile".to_owned(),
                secondary: None,
            };
            if self.waiting.try_send((event, regarding)).is_err() {
                tracing::warn!(
                    "too many Events wait to be recorded, so one of {} is dropped",
                    copy.cluster
                );
            }
        }
    }

    pub fn forget(&self, key: &ClusterKey) {
        self.told.lock().remove(key);
    }
}

fn news(before: &Told, record: &Record) -> Vec<(EventType, String, String)> {
    let now = Told::of(record);
    // A group with a member of the first format keeps no history.
    let with_cause = |id, summary: &String| {
        (record.journal.entry_of_step(id)).map_or_else(|| summary.clone(), ToString::to_string)
    };
    let mut news = Vec::new();
    if let Some(spec) = now.spec.filter(|spec| Some(spec) != before.spec.as_ref()) {
        let entry = record
            .journal
            .history()
            .iter()
            .rfind(|it| it.kind == Kind::Spec);
        let note = entry.map_or_else(
            || format!("the spec {spec} is in force"),
            ToString::to_string,
        );
        news.push((EventType::Normal, "SpecAccepted", note));
        let parsed = record.spec().into_iter();
        let warnings = parsed.flat_map(|spec| plan::warnings(&spec, engine::of(spec.engine)));
        news.extend(warnings.map(|warning| (EventType::Warning, "SettingIgnored", warning)));
    }
    if let Some(drift) = now
        .drift
        .filter(|drift| Some(drift) != before.drift.as_ref())
    {
        let reason = match drift.reason {
            Reason::DriftDetected => "DriftDetected",
            _ => "NoAuthor",
        };
        news.push((EventType::Warning, reason, drift.message));
    }
    if let Some(step) = record
        .journal
        .last_step()
        .filter(|_| now.ended != before.ended)
    {
        if before.started < Some(step.id) {
            news.push((
                EventType::Normal,
                "StepStarted",
                with_cause(step.id, &step.summary),
            ));
        }
        let reason = if step.done {
            "StepFinished"
        } else {
            "StepCalledOff"
        };
        news.push((EventType::Normal, reason, step.summary.clone()));
    }
    if let Some(step) = record
        .step
        .as_ref()
        .filter(|_| now.started != before.started)
    {
        news.push((
            EventType::Normal,
            "StepStarted",
            with_cause(step.order.id, &step.order.summary),
        ));
    }
    let stalled = record.summary.verdicts.get(&ConditionType::Stalled);
    if let Some(stalled) = stalled.filter(|_| now.stall.is_some() && now.stall != before.stall) {
        news.push((EventType::Warning, "Stalled", stalled.message.clone()));
    }
    let faults = record
        .summary
        .verdicts
        .iter()
        .filter(is_a_fault)
        .map(|(_, it)| it);
    let warnings = faults
        .filter(|it| !before.faults.contains(&it.reason))
        .map(|it| {
            (
                EventType::Warning,
                it.reason.to_string(),
                it.message.clone(),
            )
        });
    news.into_iter()
        .map(|(type_, reason, note)| (type_, reason.to_owned(), note))
        .chain(warnings)
        .collect()
}

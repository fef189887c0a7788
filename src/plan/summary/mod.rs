//! Sums a record up for people and their tools. It claims nothing that no seen member confirms.

mod fields;
mod health;
mod progress;
mod stall;

use std::fmt::Display;

use super::planner::Obstacles;
use super::record::Summary;
use super::survey::Survey;
use super::{Record, Situation, agreement};
use crate::api::{ConditionType, Reason, Spec, Verdict};

struct Facts<'a> {
    record: &'a Record,
    spec: Option<&'a Spec>,
    survey: Option<Survey<'a>>,
    now: &'a Situation<'a>,
}

pub fn write(record: &mut Record, spec: Option<&Spec>, obstacles: &Obstacles, now: &Situation<'_>) {
    let facts = Facts {
        record,
        spec,
        survey: Survey::of(record, now),
        now,
    };

    let progressing = progress::progressing(&facts);
    // The deadline is for one step, so it starts anew with each decision and each piece of work.
    let is_new_work = progressing.is_true() && !record.summary.holds(ConditionType::Progressing);
    let is_late = spec.is_some_and(|spec| now.idle >= spec.progress_deadline());
    let overdue = progressing.is_true()
        && !is_new_work
        && record.barrier != now.read
        && (record.overdue || is_late);

    let stall = stall::cause(&facts, obstacles, overdue.then_some(&progressing));
    let degraded = health::degraded(&facts);
    let ready = ready(&facts, stall.as_ref(), &progressing, &degraded);
    let stalled = (obstacles.refusal.as_ref().map(stall::verdict))
        .or(stall)
        .unwrap_or_else(|| Verdict::no(Reason::AsExpected, "nothing needs a person"));

    let summary = Summary {
        status: fields::status(&facts),
        replication_healthy: health::is_replicated(&facts),
        answering: (facts.survey.iter().flat_map(|survey| &survey.brokers))
            .filter(|look| look.is_healthy_voter())
            .map(|look| look.name.to_owned())
            .collect(),
        evictable: health::are_all_healthy(&facts)
            && !progressing.is_true()
            && record.step.is_none(),
        verdicts: [
            (ConditionType::Ready, ready),
            (ConditionType::Available, health::available(&facts)),
            (ConditionType::Progressing, progressing),
            (ConditionType::Degraded, degraded),
            (ConditionType::Stalled, stalled),
            (ConditionType::SpecSynced, spec_synced(&facts)),
            (ConditionType::FaultTolerant, health::fault_tolerant(&facts)),
        ]
        .into(),
    };
    record.summary = summary;
    record.overdue = overdue;
    if is_new_work {
        record.barrier = now.read;
    }
}

/// For a copy that holds the spec in force.
fn ready(
    facts: &Facts<'_>,
    stall: Option<&Verdict>,
    progressing: &Verdict,
    degraded: &Verdict,
) -> Verdict {
    let unfinished = Some(progressing).filter(|verdict| verdict.reason != Reason::Converged);
    let hindrance = stall
        .or(Some(degraded).filter(|verdict| verdict.is_true()))
        .or(unfinished);
    match hindrance {
        Some(hindrance) => Verdict::no(hindrance.reason, &hindrance.message),
        None if health::are_all_healthy(facts) => {
            Verdict::yes(Reason::Converged, "every broker is up to date and healthy")
        }
        None => Verdict::no(Reason::BrokerDown, "not every broker is healthy"),
    }
}

fn spec_synced(facts: &Facts<'_>) -> Verdict {
    let Facts { record, now, .. } = facts;
    let drifts: Vec<_> = agreement::live_authors(record)
        .filter(|(_, copy)| !copy.drift.is_empty())
        .map(|(member, copy)| format!("{member} differs in {}", list(&copy.drift)))
        .collect();
    let unseen = list(
        agreement::live_authors(record)
            .map(|(member, _)| member)
            .filter(|member| !now.is_seen(member)),
    );
    if !drifts.is_empty() {
        let reference = if record.spec.is_some() {
            "the accepted spec"
        } else {
            "the first copy"
        };
        Verdict::no(
            Reason::DriftDetected,
            format!("from {reference}, {}", drifts.join("; ")),
        )
    } else if !unseen.is_empty() {
        Verdict::unknown(
            Reason::ClusterUnreachable,
            format!("the authored copy in {unseen} cannot be read"),
        )
    } else if agreement::authors(record).next().is_none() && record.teardown.is_none() {
        Verdict::no(
            Reason::NoAuthor,
            "no member has an authored copy, so the last accepted spec stays in force; apply the \
             manifest in any member, and then change or delete it there",
        )
    } else {
        Verdict::yes(Reason::Synced, "the authored copies agree")
    }
}

fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(", ")
}

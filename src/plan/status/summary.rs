//! The conditions of a record. They claim nothing that no seen member confirms.

use super::facts::Facts;
use super::stall::Obstacles;
use super::{backups, fields, health, stall};
use crate::api::{ConditionType, Reason, Verdict};
use crate::plan::admission::agreement;
use crate::plan::observed::BrokerState;
use crate::plan::record::Summary;
use crate::text::list;

impl Facts<'_> {
    /// `overdue` if the work that `progressing` tells of has stood still past its deadline.
    pub fn summary(&self, progressing: Verdict, obstacles: &Obstacles, overdue: bool) -> Summary {
        let stall = stall::cause(self, obstacles, overdue.then_some(&progressing));
        let degraded = health::degraded(self);
        let ready = ready(self, stall.as_ref(), &progressing, &degraded);
        let stalled = (obstacles.refusal.as_ref().map(stall::verdict))
            .or(stall)
            .unwrap_or_else(|| Verdict::no(Reason::AsExpected, "nothing needs a person"));
        let answering = self
            .survey
            .iter()
            .flat_map(|it| it.those(BrokerState::is_healthy_voter));
        Summary {
            status: fields::status(self),
            replication_healthy: health::is_replicated(self),
            answering: answering.map(|broker| broker.name.to_owned()).collect(),
            verdicts: [
                (ConditionType::Ready, ready),
                (ConditionType::Available, health::available(self)),
                (ConditionType::Progressing, progressing),
                (ConditionType::Degraded, degraded),
                (ConditionType::Stalled, stalled),
                (ConditionType::SpecSynced, spec_synced(self)),
                (ConditionType::FaultTolerant, health::fault_tolerant(self)),
            ]
            .into_iter()
            .chain(backups::backed_up(self).map(|verdict| (ConditionType::BackedUp, verdict)))
            .collect(),
        }
    }
}

/// Whether `Progressing` tells of work that is under way or held back. A rotation that waits for
/// a person is neither: all works as it should, for as many days as they take.
pub fn leaves_work(progressing: &Verdict) -> bool {
    progressing.is_true()
        || !matches!(
            progressing.reason,
            Reason::Converged | Reason::RotatingCertificates | Reason::KeysExposed
        )
}

/// For a copy that holds the spec in force.
fn ready(
    facts: &Facts<'_>,
    stall: Option<&Verdict>,
    progressing: &Verdict,
    degraded: &Verdict,
) -> Verdict {
    let unfinished = Some(progressing).filter(|verdict| leaves_work(verdict));
    let hindrance = stall
        .or(Some(degraded).filter(|verdict| verdict.is_true()))
        .or(unfinished);
    match hindrance {
        Some(hindrance) => Verdict::no(hindrance.reason, &hindrance.message),
        None if facts.are_all_healthy() => {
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
        let reference = if record.raw_spec().is_some() {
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
    } else if agreement::authors(record).next().is_none() && record.teardown().is_none() {
        Verdict::no(
            Reason::NoAuthor,
            "no member has an authored copy, so the last accepted spec stays in force; apply the \
             manifest in any member, and then change or delete it there",
        )
    } else {
        Verdict::yes(Reason::Synced, "the authored copies agree")
    }
}

//! What the StretchClusters say of themselves, so that `check` never passes over what `status` shows.

use serde::Deserialize;

use super::{Findings, Site};
use crate::api::ConditionType::{
    Available, BackedUp, Degraded, FaultTolerant, SpecSynced, Stalled,
};
use crate::api::{Reason, Spec};
use crate::cli::status::Stretch;
use crate::{engine, plan};

pub fn check(sites: &[Site], findings: &mut Findings) {
    findings.fine = "no StretchCluster is stalled, degraded or at risk".to_owned();
    for site in sites {
        let group = (site.view.as_ref().ok()).and_then(|view| view.here.group.as_ref());
        let is_current = group.is_some_and(|group| group.leader.is_some());
        for copy in findings.known(site, &site.copies).into_iter().flatten() {
            let stretch = Stretch::new(copy, is_current);
            let name = format!("{}/{}", stretch.namespace, stretch.name);
            for spec in Spec::deserialize(&copy["spec"]).iter() {
                for warning in plan::warnings(spec, engine::of(spec.engine)) {
                    findings.told_warning(format!("in {name}, {warning}"));
                }
            }
            match is_current {
                true => repeat_status(&stretch, &name, findings),
                false => findings.unchecked(format!("{site}: with no leader, status may be old")),
            }
        }
    }
}

fn repeat_status(stretch: &Stretch, name: &str, findings: &mut Findings) {
    let says = |kind, status| stretch.condition(kind, status);
    let is_lost = |reason: &String| *reason == Reason::EngineQuorumLost.to_string();
    let fault = (says(Stalled, "True").map(|it| ("stalled", it)))
        .or(says(Available, "False")
            .filter(|it| is_lost(&it.reason))
            .map(|it| ("not serving", it)))
        .or(says(Degraded, "True").map(|it| ("degraded", it)));
    if let Some((state, condition)) = fault {
        findings.told_fault(format!("{name} is {state}: {}", condition.message));
    } else if let Some(condition) = says(FaultTolerant, "False") {
        let what = format!("{name} is at risk: {}", condition.message);
        match condition.reason == Reason::UnderReplicated.to_string() {
            true => findings.told_warning(what),
            false => findings.warning(
                what,
                "use three members or more, and give each fewer than half of the brokers",
            ),
        }
    }
    if let Some(condition) = says(BackedUp, "False") {
        let what = format!("{name} is not backed up: {}", condition.message);
        match condition.reason == Reason::BackupPending.to_string() {
            true => findings.told_warning(what),
            false => findings.told_fault(what),
        }
    }
    if let Some(request) = stretch.request() {
        findings.told_warning(format!("{name}: {request}"));
    }
    if let Some(condition) = says(SpecSynced, "False") {
        findings.told_warning(format!("the spec of {name}: {}", condition.message));
    }
}

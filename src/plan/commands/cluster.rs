//! A person's command for a whole engine: a snapshot now, a restore, the end of one, a job, a rotation,
//! or a new leader.

use super::case::{Case, Circumstances};
use super::refusal::{Refusal, require};
use crate::api::{ClusterCommand, Feature};
use crate::format;
use crate::plan::record::{Purpose, Record};
use crate::plan::rules::check_feature;

/// The record with the command noted in it.
pub fn note(
    record: &Record,
    command: &ClusterCommand,
    now: &Circumstances,
) -> Result<Record, Refusal> {
    require(record.teardown().is_none(), Refusal::Deleting)?;
    let spec = &record.spec().ok_or(Refusal::NoEngine)?;
    let feature = match command {
        ClusterCommand::Rotate(_) => None,
        ClusterCommand::InspectVolumes | ClusterCommand::Prune(_) => Some(Feature::Pruning),
        ClusterCommand::Switchover { .. } => Some(Feature::PreferredLeaders),
        ClusterCommand::ForceFailover { .. } => Some(Feature::Primary),
        ClusterCommand::Promote { .. } => Some(Feature::Following),
        ClusterCommand::RestorePrefixes { .. } => Some(Feature::KeyRestores),
        _ => Some(Feature::Backups),
    };
    if let Some(feature) = feature {
        check_feature(now.rules, spec.engine, feature, "this command").map_err(Refusal::Invalid)?;
    }
    let fleet = record.fleet().ok_or(Refusal::NoEngine)?;
    let is_founding = fleet
        .pending_restore()
        .is_some_and(|it| it.purpose == Purpose::Founding);
    require(!is_founding, Refusal::BeingFounded)?;
    require(
        !fleet.is_following() || feature == Some(Feature::Following),
        Refusal::Following,
    )?;
    let case = Case {
        record,
        spec,
        fleet,
        rules: (now.rules)(spec.engine),
        now,
    };
    let mut next = record.with(match command {
        ClusterCommand::BackUp => case.back_up(),
        ClusterCommand::InspectVolumes => case.inspect_volumes(),
        ClusterCommand::Prune(directories) => case.prune(directories),
        ClusterCommand::RestorePrefixes { cluster_id, order } => {
            case.restore_prefixes(cluster_id.as_ref(), order)
        }
        ClusterCommand::Restore {
            cluster_id,
            way,
            recovery,
            lost,
        } => case.restore(cluster_id.as_ref(), way.as_ref(), *recovery, lost),
        ClusterCommand::CallOffRestore => case.call_off(),
        ClusterCommand::Rotate(rotate) => case.rotate(rotate),
        ClusterCommand::Switchover { to } => case.switch_over(to),
        ClusterCommand::ForceFailover { to } => case.force_failover(to.as_ref()),
        ClusterCommand::Promote { is_forced } => case.promote(*is_forced),
    }?);
    if matches!(command, ClusterCommand::Rotate(_)) {
        next = format::lower_if_enough(next, now.format);
    }
    // A member that cannot read the last record loses nothing by the next.
    let is_too_new =
        !format::is_readable(&next, now.format) && format::is_readable(record, now.format);
    require(!is_too_new, Refusal::OperatorTooOld)?;
    Ok(next)
}

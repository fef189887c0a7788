//! `BackedUp`, and how a restore stands.

use std::collections::BTreeSet;

use super::facts::Facts;
use crate::api::{Reason, Verdict};
use crate::plan::observed::{Seeding, Survey};
use crate::plan::record::{Purpose, Restore, RestoreStage};

/// `None` without `spec.backup`.
pub fn backed_up(facts: &Facts<'_>) -> Option<Verdict> {
    let (spec, now) = (facts.spec?, facts.now);
    let store = &spec.backup.as_ref()?.store;
    let pending = |message: &str| Some(Verdict::no(Reason::BackupPending, message));
    if facts.record.teardown().is_some() {
        return Some(Verdict::no(
            Reason::Deleting,
            "the engine is being deleted; its backups stay",
        ));
    }
    let Some(orders) = facts.orders().filter(|it| it.archive().is_some()) else {
        return pending("the engine has not been founded yet");
    };
    let hosts = spec.pools.iter().filter(|pool| pool.replicas > 0);
    let reports = hosts.filter_map(|pool| now.report(&pool.member));
    let missing = Option::<BTreeSet<_>>::from_iter(reports.map(|it| it.missing_secret(store)));
    if let Some(missing) = missing.filter(|missing| !missing.is_empty()) {
        let secret = Vec::from_iter(missing).join(" and the Secret ");
        let message = format!(
            "no member that is seen and has brokers has the Secret {secret}; create it in the \
             namespace {} of each",
            now.key.namespace
        );
        return Some(Verdict::no(Reason::BackupFailing, message));
    }
    let is_away = |survey: &Survey<'_>| survey.fleet.is_stopped() || !survey.serves();
    if facts.restore().is_some() && facts.survey.as_ref().is_some_and(is_away) {
        return pending("the restored engine does not serve yet");
    }
    let Some(pool) = facts.record.assignment.as_ref().map(|it| &it.pool) else {
        return pending("a member is being chosen to take the backups");
    };
    let member = &orders.fleet.pools.get(pool)?.member;
    Some(
        match (orders.archiving(pool, now), orders.hindrance(pool, now)) {
            _ if !now.is_seen(member) => Verdict::unknown(
                Reason::ClusterUnreachable,
                format!("{member} takes the backups, and cannot be seen"),
            ),
            (Some(archiving), _) => archiving.verdict.told_by(member),
            (None, Some(why)) => Verdict::no(Reason::BackupFailing, why).told_by(member),
            (None, None) => {
                Verdict::no(Reason::BackupPending, "the agent is starting").told_by(member)
            }
        },
    )
}

/// What a restore that has yet to switch is doing.
pub fn preparation(facts: &Facts<'_>, restore: &Restore) -> Option<String> {
    let (orders, survey) = (facts.orders()?, facts.survey.as_ref()?);
    let seed = survey.broker(&restore.seed)?;
    if let RestoreStage::Stopping(_) = restore.stage {
        let blocker = survey.check_stopped(restore).err();
        return Some(blocker.map_or("every broker has stopped".to_owned(), |it| {
            format!("stopping every broker: {it}")
        }));
    }
    let doing = format!("preparing {} from {}", restore.seed, restore.origin());
    Some(
        match (
            orders.seeding(facts.now),
            orders.hindrance(seed.pool_name(), facts.now),
        ) {
            _ if !seed.is_seen() => format!("{doing}: {} cannot be seen", seed.pool.member),
            (Some(Seeding::Waiting(why)), _) | (None, Some(why)) => format!("{doing}: {why}"),
            (Some(Seeding::Interrupted(why)), _) => format!("{doing}, again, after this: {why}"),
            (Some(seeding), _) if let Some(why) = seeding.setback() => format!("{doing}: {why}"),
            _ => doing,
        },
    )
}

/// Any other restore that fails is called off, and leaves nothing for a person to mend.
pub fn unusable_source(facts: &Facts<'_>) -> Option<Verdict> {
    let orders = facts.orders()?;
    let restore = orders
        .fleet
        .pending_restore()
        .filter(|it| it.purpose == Purpose::Founding)?;
    let why = orders.seeding(facts.now)?.setback()?;
    let member = orders.fleet.member_of(&restore.seed)?;
    let message = format!(
        "spec.source cannot be used, and no empty engine is founded instead. In {member}: {why}"
    );
    Some(Verdict::yes(Reason::SourceUnusable, message))
}

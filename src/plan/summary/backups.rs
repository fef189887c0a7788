//! `BackedUp`, and how a restore stands.

use super::facts::Facts;
use crate::api::{Reason, Verdict};
use crate::plan::record::restore::{Leg, Purpose, Restore};
use crate::plan::report::Seeding;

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
    let mut answers = hosts
        .filter_map(|pool| now.report(&pool.member))
        .map(|it| it.has_keys_to(store));
    if let Some(secret) = store
        .secret()
        .filter(|_| answers.all(|has| has == Some(false)))
    {
        let message = format!(
            "no member that is seen and has brokers has the Secret {secret}; create it in the \
             namespace {} of each",
            now.key.namespace
        );
        return Some(Verdict::no(Reason::BackupFailing, message));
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
    let seed = survey.look(&restore.seed)?;
    if let Leg::Stopping(_) = restore.leg {
        let blocker = survey.check_stopped(restore).err();
        return Some(blocker.map_or("every broker has stopped".to_owned(), |it| {
            format!("stopping every broker: {it}")
        }));
    }
    let doing = format!("preparing {} from {}", restore.seed, restore.origin());
    Some(
        match (
            orders.seeding(facts.now),
            orders.hindrance(&seed.broker.pool, facts.now),
        ) {
            _ if !seed.is_seen() => format!("{doing}: {} cannot be seen", seed.pool.member),
            (Some(Seeding::Waiting(why) | Seeding::Failed(why)), _) | (None, Some(why)) => {
                format!("{doing}: {why}")
            }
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
    let Seeding::Failed(why) = orders.seeding(facts.now)? else {
        return None;
    };
    let member = orders.fleet.member_of(&restore.seed)?;
    let message = format!(
        "spec.source cannot be used, and no empty engine is founded instead. In {member}: {why}"
    );
    Some(Verdict::yes(Reason::SourceUnusable, message))
}

//! Keeps the record's pools in line with the spec: their sizes, and which template each is on.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::inquiry;
use crate::api::{BrokerTemplate, Digest, labels};
use crate::plan::credentials::rotation;
use crate::plan::observed::Survey;
use crate::plan::record::{Broker, Change, Changes, Phase, PoolState};
use crate::plan::rollout::template::{start_settings, template_of};

pub fn follow_spec(survey: &Survey<'_>) -> Option<Changes> {
    let Survey {
        spec, now, rules, ..
    } = *survey;
    let may_take_image = !survey.fleet.is_open() || inquiry::is_clear(survey);
    let mut fleet = survey.fleet.clone();
    let revoked = fleet.clients.as_ref().and_then(|clients| clients.revoked);
    let marks = [
        (labels::TRUST, rotation::trust_mark(survey.secrets, &fleet)),
        (labels::REVOCATION, revoked.map(|it| it.to_string())),
    ];
    let intern = |templates: &mut BTreeMap<_, _>, mut template: BrokerTemplate| {
        let marks = marks
            .iter()
            .filter_map(|(key, mark)| Some((key.to_string(), mark.clone()?)));
        template.pod_template.annotations.extend(marks);
        let digest = Digest::of(&template);
        (templates.entry(digest.clone())).or_insert_with(|| Arc::new(template));
        digest
    };
    let templates = &mut fleet.templates;

    // A pool that is going still takes the spec's image, as the quorum may need it mended.
    for (_, pool) in (fleet.pools.iter_mut()).filter(|(name, _)| spec.pool(name).is_none()) {
        pool.wanted = 0;
        if let Some(last) = templates.get(&pool.target) {
            let mut template = BrokerTemplate::clone(last);
            if may_take_image {
                template.image.clone_from(&spec.image);
                template.config = start_settings(spec, rules);
            }
            pool.target = intern(templates, template);
        }
    }
    for pool in &spec.pools {
        let before = fleet.pools.remove(&pool.name);
        let held = before
            .as_ref()
            .filter(|_| !may_take_image)
            .and_then(|it| templates.get(&it.target));
        let template = held.map_or_else(
            || template_of(spec, pool, rules),
            |it| BrokerTemplate::clone(it),
        );
        let target = intern(templates, template);
        let state = PoolState {
            member: pool.member.clone(),
            storage: match &before {
                Some(before) if spec.is_paused() => before.storage.clone(),
                _ => spec.storage_of(pool),
            },
            canary: before.as_ref().and_then(|before| before.canary.clone()),
            template: before.map_or_else(|| target.clone(), |before| before.template),
            target,
            wanted: pool.replicas,
        };
        fleet.pools.insert(pool.name.clone(), state);
    }

    // Until the engine is open its brokers are fixed, since each founder has the list of all.
    if fleet.is_open() {
        for (pool, ordinal) in spec.brokers() {
            let broker = fleet.brokers.entry(now.key.broker_name(pool, ordinal));
            broker.or_insert_with(|| Broker::new(pool, ordinal, now.read, Phase::Waiting));
        }
    }
    Some(vec![Change::Fleet(fleet)])
}

/// Forgets the brokers that are neither wanted nor in the engine, and what only they used.
pub fn prune(survey: &Survey<'_>) -> Option<Changes> {
    // Until a member has looked, it may have made a pod from a template that its pool has left.
    let knows_all_pods = survey.check_fresh().is_ok();
    let step = survey.record.step.as_ref();
    let mut fleet = survey.fleet.clone();
    fleet.brokers.retain(|name, broker| {
        let is_wanted =
            (fleet.pools.get(&broker.pool)).is_some_and(|it| broker.ordinal < it.wanted);
        let is_in_engine = !broker.is_waiting() || fleet.retired.values().any(|it| it == name);
        is_wanted || is_in_engine || step.is_some_and(|it| it.action().broker() == Some(name))
    });
    // The last broker cannot be replaced, and nobody could take the request back.
    if let [only] = Vec::from_iter(fleet.brokers.values_mut()).as_mut_slice()
        && only.is_to_be_replaced()
    {
        only.request = None;
    }
    fleet.pools.retain(|name, _| {
        let has_step = step.is_some_and(|step| step.pool == *name);
        let has_brokers = fleet.brokers.values().any(|broker| broker.pool == *name);
        survey.spec.pool(name).is_some() || has_brokers || has_step
    });
    let mut last_seen = survey.record.last_seen.clone();
    last_seen.retain(|name, _| fleet.brokers.get(name).is_some_and(Broker::has_pod));

    let of_pools = (fleet.pools.values()).flat_map(|pool| [&pool.template, &pool.target]);
    let of_pods = last_seen.values().flat_map(|pod| &pod.template);
    let in_use = BTreeSet::from_iter(of_pools.chain(of_pods));
    fleet
        .templates
        .retain(|digest, _| in_use.contains(digest) || !knows_all_pods);
    Some(vec![Change::Fleet(fleet), Change::LastSeen(last_seen)])
}

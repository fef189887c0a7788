//! Keeps the record's pools in line with the spec: their sizes, and which template each is on.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::editor::Editor;
use super::record::fleet::{Broker, Phase, PoolState};
use super::rotation::trust_mark;
use super::template::{start_settings, template_of};
use crate::api::{BrokerTemplate, Digest, labels};

impl Editor<'_> {
    pub fn follow_spec(&mut self) {
        let may_take_image = self.may_take_image();
        let (spec, now, fleet) = (self.spec, self.now, &mut *self.fleet);
        let traits = (now.rules)(spec.engine).traits();
        let revoked = fleet.clients.as_ref().and_then(|clients| clients.revoked);
        let marks = [
            (labels::TRUST, trust_mark(self.secrets, fleet)),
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
                    (template.image, template.config) =
                        (spec.image.clone(), start_settings(spec, traits));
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
                || template_of(spec, pool, traits),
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
    }

    /// Gives a pool its target where no restart would. Either all its pods run the target already,
    /// as after a revert, or a pod is missing, perhaps because the present template is refused.
    pub fn move_idle_pool(&mut self) {
        let survey = self.survey();
        let movable = survey.fleet.pools.iter().find(|(name, pool)| {
            let looks = || survey.with_pods_in(name);
            !pool.has_moved()
                && looks().all(|look| look.is_fresh())
                && (looks().all(|it| it.has(&pool.target)) || looks().any(|it| it.pod.is_none()))
                && survey.may_take_target(pool).is_ok()
        });
        if let Some(name) = movable.map(|(name, _)| name.clone()) {
            self.edit_pool(&name, PoolState::take_target);
            self.journal.raise_barrier(self.now.read);
        }
    }

    /// Forgets the brokers that are neither wanted nor in the engine, and what only they used.
    pub fn prune(&mut self) {
        // Until a member has looked, it may have made a pod from a template that its pool has left.
        let knows_all_pods = self.survey().check_fresh().is_ok();
        let (fleet, step) = (&mut *self.fleet, self.step.as_ref());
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
            self.spec.pool(name).is_some() || has_brokers || has_step
        });
        (self.sightings).retain(|name, _| fleet.brokers.get(name).is_some_and(Broker::has_pod));

        let of_pools = (fleet.pools.values()).flat_map(|pool| [&pool.template, &pool.target]);
        let of_pods = (self.sightings.values()).flat_map(|sighting| &sighting.template);
        let in_use = BTreeSet::from_iter(of_pools.chain(of_pods));
        fleet
            .templates
            .retain(|digest, _| in_use.contains(digest) || !knows_all_pods);
    }
}

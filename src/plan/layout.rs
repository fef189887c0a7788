//! What one member should hold for one StretchCluster, as read from its record.

use std::net::IpAddr;

use super::backup::orders::Orders;
use super::record::{Broker, ExternalAddress, Fleet, Phase, PoolState, Record, Secrets};
use crate::api::{
    BrokerTemplate, Client, ConditionType, ExternalService, Grant, NodePoolSpec, PoolBroker, Shape,
    Spec,
};
use crate::names::{ClusterKey, MemberName};

#[derive(Clone, Debug, PartialEq)]
pub struct Layout {
    pub member: MemberName,
    pub shape: Shape,
    pub secrets: Secrets,
    /// From when clients may connect: the engine can no longer be founded a second time.
    pub open: bool,
    /// Every broker, in every member.
    pub brokers: Vec<Endpoint>,
    /// This member's pools.
    pub pools: Vec<NodePoolSpec>,
    /// How many of this member's brokers a node drain must leave running; `None` for no budget.
    pub min_available: Option<u32>,
    /// Those that this member is to have.
    pub clients: Vec<ClientSecret>,
    pub external_service: Option<ExternalService>,
    /// Those of every member.
    pub external_addresses: Vec<ExternalAddress>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClientSecret {
    /// `None` for the shared one.
    pub client: Option<String>,
    pub namespace: String,
    /// Names its present key.
    pub user: String,
    pub grants: Vec<Grant>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    pub name: String,
    pub member: MemberName,
    /// Its last known address. It outlives the pod, since an engine may insist that every name
    /// resolves.
    pub address: Option<IpAddr>,
    /// It votes, or will again once its data is replaced or restored.
    pub voter: bool,
    /// Clients may be sent to it: it votes and was last seen healthy, or it is the primary.
    pub ready: bool,
    /// It is the primary, and has yet to be seen taking commits.
    pub is_opening: bool,
    /// It is a standby that readers may be sent to.
    pub is_ready_standby: bool,
}

impl Layout {
    /// `None` while the record has no engine.
    pub fn of(key: &ClusterKey, record: &Record, member: &MemberName) -> Option<Self> {
        let (spec, engine) = (record.spec()?, record.engine()?);
        let fleet = &engine.fleet;

        let local = fleet
            .pools
            .iter()
            .filter(|(_, pool)| pool.member == *member);
        let pools: Vec<_> = local
            .map(|pool| node_pool(key, record, &Orders::of(engine, &spec), pool))
            .collect();
        let pods: u32 = pools.iter().map(|pool| pool.replicas).sum();
        let evictable = u32::from(record.lets_evict_in(member));
        let is_regrowing = fleet.restore.as_ref().is_some_and(|it| it.has_switched());

        let endpoint = |(name, broker): (&String, &Broker)| {
            let is_answering = record.summary.answering.contains(name);
            let (is_serving, replication) =
                (is_serving(fleet, name, broker), fleet.replication.as_ref());
            Some(Endpoint {
                name: name.clone(),
                member: fleet.pools.get(&broker.pool)?.member.clone(),
                address: record
                    .last_seen
                    .get(name)
                    .and_then(|last_seen| last_seen.address),
                voter: broker.votes() || broker.replacing || is_regrowing,
                // A primary shuts clients out by itself until it can commit, so nothing need wait for its report.
                ready: is_serving && (is_answering || replication.is_some()),
                is_opening: is_serving && !is_answering && replication.is_some(),
                is_ready_standby: is_standby(fleet, name, broker)
                    && replication.is_some_and(|it| it.readable.contains(name)),
            })
        };
        Some(Self {
            member: member.clone(),
            shape: fleet.shape,
            secrets: engine.secrets.clone(),
            open: fleet.is_open(),
            brokers: fleet.brokers.iter().filter_map(endpoint).collect(),
            pools,
            min_available: (spec.has_disruption_budget() && pods > 0).then(|| pods - evictable),
            clients: match fleet.gives_secrets_to(&spec, member) {
                true => client_secrets(key, &spec, fleet),
                false => Vec::new(),
            },
            external_service: spec.external_service_in(member),
            external_addresses: record
                .external_addresses
                .values()
                .flatten()
                .cloned()
                .collect(),
        })
    }
}

/// Each with the key that the engine has been given.
fn client_secrets(key: &ClusterKey, spec: &Spec, fleet: &Fleet) -> Vec<ClientSecret> {
    let clients = fleet.clients.as_ref();
    let shared = spec.has_shared_client().then(|| ClientSecret {
        client: None,
        namespace: key.namespace.to_string(),
        user: Client::shared_user(clients.and_then(|it| it.issued_shared_key)),
        grants: Vec::new(),
    });
    let named = spec.clients.iter().filter_map(|client| {
        Some(ClientSecret {
            client: Some(client.name.clone()),
            namespace: client.namespace(&key.namespace).to_owned(),
            user: Client::user(&client.name, *clients?.issued.get(&client.name)?),
            grants: client.grants.clone(),
        })
    });
    shared.into_iter().chain(named).collect()
}

fn takes_clients(fleet: &Fleet, broker: &Broker) -> bool {
    (fleet.is_open() || fleet.is_following()) && !fleet.is_stopped() && broker.phase == Phase::Voter
}

fn is_serving(fleet: &Fleet, name: &str, broker: &Broker) -> bool {
    takes_clients(fleet, broker)
        && fleet
            .replication
            .as_ref()
            .is_none_or(|it| it.is_primary(name))
}

fn is_standby(fleet: &Fleet, name: &str, broker: &Broker) -> bool {
    takes_clients(fleet, broker) && !is_serving(fleet, name, broker)
}

/// Whether a broker whose claim is missing waits for a restore, or for a person to replace it.
///
/// A backup tool restores one member after another, and skips a claim that exists. So an empty
/// claim is made unasked only where that is harmless: the engine has a quorum to copy the data from,
/// and this broker has had a pod since the engine was adopted.
fn awaits_volume(record: &Record, spec: &Spec, name: &str, broker: &Broker) -> bool {
    let is_harmless = record.summary.holds(ConditionType::Available)
        && record.last_seen.contains_key(name)
        && !spec.is_paused();
    broker.phase == Phase::Voter && !broker.is_to_be_replaced() && !is_harmless
}

fn node_pool(
    key: &ClusterKey,
    record: &Record,
    orders: &Orders<'_>,
    (name, pool): (&String, &PoolState),
) -> NodePoolSpec {
    let Orders { spec, fleet, .. } = *orders;
    let is_in_use = |digest| {
        let mut last_seen = fleet
            .brokers_of(name)
            .filter_map(|(broker, _)| record.last_seen.get(broker));
        digest == &pool.template
            || last_seen.any(|last_seen| last_seen.template.as_ref() == Some(digest))
    };
    let broker = |(name, broker): (&String, &Broker)| PoolBroker {
        name: name.clone(),
        incarnation: broker.incarnation.directory(),
        permit: broker.permit(),
        serving: is_serving(fleet, name, broker),
        is_standby: is_standby(fleet, name, broker),
        awaits_volume: awaits_volume(record, spec, name, broker),
    };
    let step = record.released_step().filter(|step| step.pool == *name);
    let is_assigned = (record.assignment.as_ref())
        .is_some_and(|it| it.pool == *name || it.outgoing.as_ref() == Some(name));
    let has_broker = |broker: &str| fleet.brokers.get(broker).is_some_and(|it| it.pool == *name);
    // Every member's, since a client may check each endpoint against the name of its first.
    let hosts = record
        .external_addresses
        .values()
        .flatten()
        .map(|it| &it.host);
    NodePoolSpec {
        cluster: key.name.to_string(),
        pool: name.clone(),
        member: pool.member.clone(),
        shape: fleet.shape,
        extra_names: spec.extra_names().iter().chain(hosts).cloned().collect(),
        replicas: fleet.replicas(name),
        storage: pool.storage.clone(),
        template: pool.template.clone(),
        templates: (fleet
            .templates
            .iter()
            .filter(|(digest, _)| is_in_use(*digest)))
        .map(|(digest, template)| (digest.clone(), BrokerTemplate::clone(template)))
        .collect(),
        brokers: fleet.brokers_of(name).map(broker).collect(),
        peers: fleet.peers(),
        step: step.map(|step| step.order.clone()),
        transferees: step
            .map(|step| step.transferees.clone())
            .unwrap_or_default(),
        archive: orders.archive().filter(|_| is_assigned),
        seed: orders.seed().filter(|order| has_broker(&order.broker)),
        jobs: (record.job.iter().flat_map(|job| job.pending()))
            .chain(record.inquiry.iter().flat_map(|it| it.orders()))
            .filter(|(broker, _)| has_broker(broker))
            .map(|(broker, order)| (broker.clone(), order))
            .collect(),
        rotation: record
            .engine()
            .and_then(|it| it.secrets.stage_of_rotation()),
    }
}

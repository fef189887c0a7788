//! How a record is spelt in the log and in the shared Secret, where that is not how we think of it.
//!
//! These types are a released format. The ones that they stand for are free to change.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::clients::Clients;
use super::custody::Custody;
use super::fleet::{self, Absence, LiveSettings, PoolState, Request, Stage};
use super::group_recovery::GroupRecovery;
use super::job::{Inquiry, Job};
use super::journal::{EndedStep, Entry, Journal};
use super::maintenance::MaintenanceState;
use super::replication::Replication;
use super::restore::{Ancestry, EndedRestore, PrefixRestore, Restore};
use super::{
    Allowance, Assignment, CopyState, Engine, ExternalAddresses, LastObservations, Life, Operation,
    Step, Teardown,
};
use crate::api::{self, BrokerTemplate, ConditionType, Digest, RawSpec, Shape, Spec, Verdict};
use crate::names::{BrokerId, MemberName, Revision};

macro_rules! stored_as {
    ($ours:ty, $stored:ident) => {
        impl Serialize for $ours {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                $stored::of(self).serialize(serializer)
            }
        }

        impl<'de> Deserialize<'de> for $ours {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                $stored::deserialize(deserializer)?
                    .open()
                    .map_err(de::Error::custom)
            }
        }

        impl JsonSchema for $ours {
            fn schema_name() -> Cow<'static, str> {
                $stored::schema_name()
            }

            fn json_schema(generator: &mut SchemaGenerator) -> Schema {
                $stored::json_schema(generator)
            }
        }
    };
}

stored_as!(super::Record, Record);
stored_as!(fleet::Fleet, Fleet);
stored_as!(fleet::Broker, Broker);

/// Fails on a state that the stored form can spell, and that no version writes.
type Opened<T> = Result<T, &'static str>;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Record<'a> {
    #[schemars(with = "Option<Spec>")]
    spec: Option<RawSpec>,
    copies: Cow<'a, BTreeMap<MemberName, CopyState>>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    holders: BTreeSet<MemberName>,
    engine: Option<Cow<'a, Engine>>,
    sightings: Cow<'a, LastObservations>,
    step: Cow<'a, Option<Step>>,
    last_step: Cow<'a, Option<EndedStep>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    assignment: Option<Box<Assignment>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    job: Option<Box<Job>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    inquiry: Option<Box<Inquiry>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    allowance: Option<Allowance>,
    #[serde(default, skip_serializing_if = "MaintenanceState::is_empty")]
    upkeep: MaintenanceState,
    #[serde(default, skip_serializing_if = "ExternalAddresses::is_empty")]
    entrances: ExternalAddresses,
    barrier: Revision,
    delivered: bool,
    overdue: bool,
    teardown: Option<Teardown>,
    summary: Summary<'a>,
}

/// Format 2 keeps the history here.
#[derive(Serialize, Deserialize, JsonSchema)]
struct Status<'a> {
    #[serde(flatten)]
    fields: Cow<'a, api::Status>,
    #[serde(default, skip_serializing_if = "VecDeque::is_empty")]
    history: Cow<'a, VecDeque<Entry>>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Summary<'a> {
    status: Status<'a>,
    verdicts: Cow<'a, BTreeMap<ConditionType, Verdict>>,
    replication_healthy: bool,
    answering: Cow<'a, BTreeSet<String>>,
    evictable: bool,
}

impl<'a> Record<'a> {
    fn of(record: &'a super::Record) -> Self {
        let (journal, summary) = (&record.journal, &record.summary);
        Self {
            spec: record.raw_spec().cloned(),
            copies: Cow::Borrowed(&record.copies),
            holders: record.holders.clone(),
            engine: record.engine().map(Cow::Borrowed),
            sightings: Cow::Borrowed(&record.last_seen),
            step: Cow::Borrowed(&record.step),
            last_step: Cow::Borrowed(&journal.last_step),
            assignment: record.assignment.clone(),
            job: record.job.clone(),
            inquiry: record.inquiry.clone(),
            allowance: record.allowance.clone(),
            upkeep: record.maintenance.clone(),
            entrances: record.external_addresses.clone(),
            barrier: journal.barrier,
            delivered: journal.is_confirmed,
            overdue: record.overdue,
            teardown: record.teardown().cloned(),
            summary: Summary {
                status: Status {
                    fields: Cow::Borrowed(&summary.status),
                    history: Cow::Borrowed(&journal.history),
                },
                verdicts: Cow::Borrowed(&summary.verdicts),
                replication_healthy: summary.replication_healthy,
                answering: Cow::Borrowed(&summary.answering),
                evictable: record.may_evict,
            },
        }
    }

    fn open(self) -> Opened<super::Record> {
        Ok(super::Record {
            life: match (self.spec, self.engine) {
                (None, None) => Life::Proposed,
                (Some(spec), None) => Life::Accepted(spec),
                (Some(spec), Some(engine)) => Life::Running(spec, engine.into_owned().into()),
                (None, Some(_)) => return Err("it has an engine and no spec"),
            },
            operation: self.teardown.map(Operation::Teardown),
            copies: self.copies.into_owned(),
            holders: self.holders,
            last_seen: self.sightings.into_owned(),
            step: self.step.into_owned(),
            assignment: self.assignment,
            job: self.job,
            inquiry: self.inquiry,
            allowance: self.allowance,
            maintenance: self.upkeep,
            external_addresses: self.entrances,
            journal: Journal {
                barrier: self.barrier,
                is_confirmed: self.delivered,
                last_step: self.last_step.into_owned(),
                history: self.summary.status.history.into_owned(),
            },
            overdue: self.overdue,
            may_evict: self.summary.evictable,
            summary: super::Summary {
                status: self.summary.status.fields.into_owned(),
                verdicts: self.summary.verdicts.into_owned(),
                replication_healthy: self.summary.replication_healthy,
                answering: self.summary.answering.into_owned(),
            },
        })
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Fleet<'a> {
    shape: Shape,
    cluster_id: Option<String>,
    founded: bool,
    abandoned: bool,
    pools: Cow<'a, BTreeMap<String, PoolState>>,
    templates: BTreeMap<Digest, Arc<BrokerTemplate>>,
    brokers: Cow<'a, BTreeMap<String, fleet::Broker>>,
    retired: BTreeMap<BrokerId, String>,
    settings: LiveSettings,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    restore: Option<Box<Restore>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    last_restore: Option<EndedRestore>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    ancestry: Option<Box<Ancestry>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    prefix_restore: Option<Box<PrefixRestore>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    clients: Option<Box<Clients>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    grandfathered: Option<BTreeSet<MemberName>>,
    #[serde(default, skip_serializing_if = "Custody::is_empty")]
    custody: Custody,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    group_recovery: Option<Box<GroupRecovery>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    entries_since_change: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    replication: Option<Box<Replication>>,
}

impl<'a> Fleet<'a> {
    fn of(fleet: &'a fleet::Fleet) -> Self {
        Self {
            shape: fleet.shape,
            cluster_id: fleet.cluster_id().cloned(),
            founded: fleet.is_open(),
            abandoned: fleet.abandoned,
            pools: Cow::Borrowed(&fleet.pools),
            templates: fleet.templates.clone(),
            brokers: Cow::Borrowed(&fleet.brokers),
            retired: fleet.retired.clone(),
            settings: fleet.settings.clone(),
            restore: fleet.restore.clone(),
            last_restore: fleet.last_restore.clone(),
            ancestry: fleet.ancestry.clone(),
            prefix_restore: fleet.prefix_restore.clone(),
            clients: fleet.clients.clone(),
            grandfathered: fleet.grandfathered.clone(),
            custody: fleet.custody.clone(),
            group_recovery: fleet.group_recovery.clone(),
            entries_since_change: fleet.entries_since_change,
            replication: fleet.replication.clone(),
        }
    }

    fn open(self) -> Opened<fleet::Fleet> {
        Ok(fleet::Fleet {
            shape: self.shape,
            stage: match (self.cluster_id, self.founded) {
                (None, false) => Stage::Founding,
                (Some(cluster_id), false) => Stage::Formed { cluster_id },
                (Some(cluster_id), true) => Stage::Open { cluster_id },
                (None, true) => return Err("its engine is founded and has no id"),
            },
            abandoned: self.abandoned,
            pools: self.pools.into_owned(),
            templates: self.templates,
            brokers: self.brokers.into_owned(),
            retired: self.retired,
            settings: self.settings,
            restore: self.restore,
            last_restore: self.last_restore,
            ancestry: self.ancestry,
            prefix_restore: self.prefix_restore,
            clients: self.clients,
            grandfathered: self.grandfathered,
            custody: self.custody,
            group_recovery: self.group_recovery,
            entries_since_change: self.entries_since_change,
            replication: self.replication,
        })
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Broker {
    pool: String,
    ordinal: u32,
    incarnation: Revision,
    id: Option<BrokerId>,
    phase: Phase,
    replacing: bool,
    absence: Option<Absence>,
    request: Option<Request>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all_fields = "camelCase", deny_unknown_fields)]
enum Phase {
    Founding,
    Waiting,
    Joining {
        stale_pod: Option<String>,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        is_founder: bool,
    },
    Learner,
    Voter,
    Lost,
    /// With no id, this is `CalledOff`.
    Leaving,
}

impl Broker {
    fn of(broker: &fleet::Broker) -> Self {
        let broker = broker.clone();
        Self {
            pool: broker.pool,
            ordinal: broker.ordinal,
            incarnation: broker.incarnation,
            id: broker.id,
            phase: match broker.phase {
                fleet::Phase::Founding => Phase::Founding,
                fleet::Phase::Waiting => Phase::Waiting,
                fleet::Phase::Joining {
                    stale_pod,
                    is_founder,
                } => Phase::Joining {
                    stale_pod,
                    is_founder,
                },
                fleet::Phase::Learner => Phase::Learner,
                fleet::Phase::Voter => Phase::Voter,
                fleet::Phase::Lost => Phase::Lost,
                fleet::Phase::Leaving | fleet::Phase::CalledOff => Phase::Leaving,
            },
            replacing: broker.replacing,
            absence: broker.absence,
            request: broker.request,
        }
    }

    fn open(self) -> Opened<fleet::Broker> {
        Ok(fleet::Broker {
            pool: self.pool,
            ordinal: self.ordinal,
            incarnation: self.incarnation,
            phase: match self.phase {
                Phase::Founding => fleet::Phase::Founding,
                Phase::Waiting => fleet::Phase::Waiting,
                Phase::Joining {
                    stale_pod,
                    is_founder,
                } => fleet::Phase::Joining {
                    stale_pod,
                    is_founder,
                },
                Phase::Learner => fleet::Phase::Learner,
                Phase::Voter => fleet::Phase::Voter,
                Phase::Lost => fleet::Phase::Lost,
                Phase::Leaving if self.id.is_none() => fleet::Phase::CalledOff,
                Phase::Leaving => fleet::Phase::Leaving,
            },
            id: self.id,
            replacing: self.replacing,
            absence: self.absence,
            request: self.request,
        })
    }
}

//! What one broker is to be, as read from the record.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::api::Settings;
use crate::names::Revision;
use crate::plan::record::{Fleet, Position, Promotion, SyncSet, Transition};

/// A manager keeps the newest on its volume, so this is a stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Order {
    pub timeline: u32,
    pub serial: Revision,
    pub duty: Duty,
    /// The others, each of which gets a slot.
    pub peers: BTreeSet<String>,
    pub settings: Settings,
    /// The restore from which the brokers have their data.
    #[serde(default)]
    pub origin: Revision,
    /// The id of the history that an agent may archive from this broker.
    #[serde(default)]
    pub archive: String,
    /// The folder that the record gives the broker.
    #[serde(default)]
    pub directory: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Duty {
    /// Makes a new database if it has none, and is then fenced.
    Found,
    /// Copies the server of `spec.source.server`, and streams from it. `promotion` asks where its commits end.
    Import {
        promotion: Option<Revision>,
        #[serde(default)]
        awaits_shared_client: bool,
    },
    Fence {
        is_planned: bool,
    },
    Lead {
        incarnation: String,
        fork: Position,
        set: SyncSet,
    },
    Follow {
        primary: String,
        system: String,
        fork: Position,
    },
}

impl Order {
    pub fn of(fleet: &Fleet, broker: &str) -> Option<Self> {
        let replication = fleet.replication.as_deref()?;
        let duty = match (&replication.transition, &replication.primary) {
            (
                Some(Transition::Founding {
                    founder: Some(founder),
                }),
                _,
            ) if founder == broker => Duty::Found,
            (Some(Transition::Following(promotion)), _) => Duty::Import {
                promotion: match promotion {
                    Promotion::Asked { id, .. } => Some(*id),
                    Promotion::Unasked | Promotion::Refused(_) => None,
                },
                awaits_shared_client: replication.awaits_shared_client,
            },
            (None, Some(primary)) if primary.broker == broker => Duty::Lead {
                incarnation: primary.incarnation.clone(),
                fork: primary.fork,
                set: replication
                    .sets
                    .last()
                    .cloned()
                    .unwrap_or_else(SyncSet::blocking),
            },
            (None, Some(primary)) if replication.brokers.contains(broker) => Duty::Follow {
                primary: primary.broker.clone(),
                system: primary.system.clone(),
                fork: primary.fork,
            },
            (transition, _) => Duty::Fence {
                is_planned: matches!(transition, Some(Transition::Switchover { .. })),
            },
        };
        Some(Self {
            directory: fleet
                .brokers
                .get(broker)
                .map(|it| it.incarnation.directory())
                .unwrap_or_default(),
            timeline: replication.timeline,
            serial: replication.serial,
            duty,
            peers: replication
                .brokers
                .iter()
                .filter(|it| *it != broker)
                .cloned()
                .collect(),
            settings: replication.settings.clone(),
            origin: replication.origin,
            archive: replication
                .primary
                .iter()
                .map(|it| replication.history_id(&it.system))
                .collect(),
        })
    }

    /// Rule 1. Without it, a "follow" that was slow on its way would undo a fence.
    ///
    /// A broker that missed a restore obeys no order of the restored engine, which would rewind what `--undo` needs.
    /// Likewise a new folder obeys no late order of the old engine, so its first must name it.
    pub fn supersedes(&self, held: Option<&Self>, directory: &str) -> bool {
        held.map_or(self.directory == directory, |held| {
            self.origin == held.origin
                && (self.timeline, self.serial) > (held.timeline, held.serial)
        })
    }

    /// Whether what is being done for `earlier` is still of use.
    pub fn continues(&self, earlier: &Self) -> bool {
        self.timeline == earlier.timeline
            && match (&self.duty, &earlier.duty) {
                (
                    Duty::Lead { incarnation, .. },
                    Duty::Lead {
                        incarnation: same, ..
                    },
                ) => incarnation == same,
                (Duty::Import { .. }, Duty::Import { .. }) => true,
                (duty, earlier) => duty == earlier,
            }
    }
}

/// The name by which a primary counts a standby's acknowledgements (rule 6).
///
/// Say that north sleeps through timeline 3, and on timeline 4 its old primary leads again. With a name that
/// never changed, north would acknowledge a commit of 4, then obey its late order for 3, and rewind that commit away.
pub fn standby_name(broker: &str, incarnation: &str, timeline: u32) -> String {
    // PostgreSQL keeps 63 bytes of it.
    format!("{broker:.36}/{incarnation}/{timeline}")
}

/// The incarnation in a [`standby_name`] of that timeline.
pub fn incarnation_in(name: &str, timeline: u32) -> Option<&str> {
    name.strip_suffix(&format!("/{timeline}"))?
        .rsplit('/')
        .next()
}

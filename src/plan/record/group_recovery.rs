//! What a record remembers of `member recover`, until every member with a pool has been heard since.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::api::Digest;
use crate::names::{Epoch, MemberName, Revision};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct GroupRecovery {
    /// Of each earlier group, the last revision that this record takes into account. Of a group between these it knows nothing.
    pub known: BTreeSet<Revision>,
    /// What the engine and the spec were then.
    pub engine: Digest,
    pub spec: Digest,
    /// A recovered group has changed the spec since, even if it has then changed it back.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_own_spec: bool,
    /// An earlier recovered group that changed the engine. Say that it added a broker, and `member recover` is run
    /// again. A Secret of the group before it may still be news, but lacks that broker.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub diverged_in: Option<Epoch>,
    /// The newest shared Secret that has been taken in but for its spec, on which a person must decide.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub disputed: Option<Revision>,
    pub unheard: BTreeSet<MemberName>,
    /// A person has chosen to go on without them.
    pub is_overruled: bool,
}

impl GroupRecovery {
    /// Whether an earlier group wrote something at that revision which this record does not know of.
    pub fn has_missed(&self, written: Revision) -> bool {
        written.epoch <= self.last_epoch()
            && self.is_later(written)
            && !self.known.contains(&written)
    }

    /// Whether what bears that revision in its name was made after the groups had parted.
    pub fn is_later(&self, made: Revision) -> bool {
        let is_taken_in = |known: &Revision| known.epoch == made.epoch && made < *known;
        self.known.first() <= Some(&made) && !self.known.iter().any(is_taken_in)
    }

    pub fn learn(&mut self, revision: Revision) {
        let of_its_group = self
            .known
            .extract_if(.., |known| known.epoch == revision.epoch);
        let latest = of_its_group.fold(revision, Revision::max);
        self.known.insert(latest);
    }

    pub fn last_epoch(&self) -> Epoch {
        self.known.last().copied().unwrap_or_default().epoch
    }

    /// A member for which all steps wait.
    pub fn awaited(&self) -> Option<&MemberName> {
        self.unheard.first().filter(|_| !self.is_overruled)
    }
}

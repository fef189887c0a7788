//! Names, ids and revisions: the words that every other module shares.

use std::borrow::Borrow;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The name of one Kubernetes cluster in the group.
///
/// It becomes part of a certificate's DNS name and a label's value, so it is an RFC 1123 label.
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(try_from = "String")]
pub struct MemberName(Arc<str>);

impl MemberName {
    pub const MAX_LENGTH: usize = 63;

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{0:?} is not a member name; use 1 to 63 lower-case letters, digits and '-', \
     with a letter or digit at each end"
)]
pub struct InvalidMemberName(String);

impl FromStr for MemberName {
    type Err = InvalidMemberName;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
        let valid = (1..=Self::MAX_LENGTH).contains(&name.len())
            && name.bytes().all(allowed)
            && !name.starts_with('-')
            && !name.ends_with('-');
        if valid {
            Ok(Self(name.into()))
        } else {
            Err(InvalidMemberName(name.to_owned()))
        }
    }
}

impl TryFrom<String> for MemberName {
    type Error = InvalidMemberName;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        name.parse()
    }
}

impl Borrow<str> for MemberName {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for MemberName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// The namespace and name of a StretchCluster, which are the same in every member.
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
pub struct ClusterKey {
    pub namespace: Arc<str>,
    pub name: Arc<str>,
}

impl ClusterKey {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self {
            namespace: namespace.into(),
            name: name.into(),
        }
    }

    /// The name of a pool's NodePool and StatefulSet.
    pub fn pool_name(&self, pool: &str) -> String {
        format!("{}-{pool}", self.name)
    }

    /// Those of a pool's brokers, and of its agents.
    pub fn pool_secret_names(&self, pool: &str) -> [String; 2] {
        ["credentials", "agent"].map(|holder| format!("{}-{holder}", self.pool_name(pool)))
    }

    pub fn shared_client_secret_name(&self) -> String {
        format!("{}-client", self.name)
    }

    pub fn client_secret_name(&self, client: &str) -> String {
        format!("{}-client-{client}", self.name)
    }

    pub fn standbys_service_name(&self) -> String {
        format!("{}-replicas", self.name)
    }

    pub fn external_service_name(&self) -> String {
        format!("{}-external", self.name)
    }

    /// The name of a broker, its pod and its Service.
    pub fn broker_name(&self, pool: &str, ordinal: u32) -> String {
        format!("{}-{pool}-{ordinal}", self.name)
    }
}

/// The number that ends the name of a broker, or of its claim.
pub fn ordinal_of(name: &str) -> Option<u32> {
    name.rsplit('-').next()?.parse().ok()
}

impl fmt::Display for ClusterKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// An engine's own id for a broker, as that engine's tools print it.
#[derive(
    Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
pub struct BrokerId(pub String);

impl fmt::Display for BrokerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// Counts the groups that have managed these clusters. Founding and recovery each raise it.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
)]
pub struct Epoch(pub u64);

impl Epoch {
    pub fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }
}

/// The place of a decision among all decisions. It never goes back, even when a log starts anew.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
)]
#[serde(into = "String", try_from = "String")]
#[schemars(with = "String")]
pub struct Revision {
    pub epoch: Epoch,
    /// The index of the entry in that epoch's raft log.
    pub index: u64,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a revision, which is written EPOCH.INDEX")]
pub struct InvalidRevision(String);

impl FromStr for Revision {
    type Err = InvalidRevision;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let (epoch, index) = text.split_once('.')?;
            Some(Self {
                epoch: Epoch(epoch.parse().ok()?),
                index: index.parse().ok()?,
            })
        };
        parse().ok_or_else(|| InvalidRevision(text.to_owned()))
    }
}

impl TryFrom<String> for Revision {
    type Error = InvalidRevision;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<Revision> for String {
    fn from(revision: Revision) -> Self {
        revision.to_string()
    }
}

impl Revision {
    /// The data directory of a broker whose incarnation this is.
    pub fn directory(self) -> String {
        format!("{}-{}", self.epoch.0, self.index)
    }

    /// The incarnation that a data directory is named for, if it has such a name.
    pub fn of_directory(name: &str) -> Option<Self> {
        let incarnation: Self = name.replace('-', ".").parse().ok()?;
        (incarnation.directory() == name).then_some(incarnation)
    }
}

impl fmt::Display for Revision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.epoch.0, self.index)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_member_name_is_a_dns_label() {
        let longest = "a".repeat(63);
        let too_long = "a".repeat(64);
        for (name, valid) in [
            ("east", true),
            ("us-east-1", true),
            ("1", true),
            (&longest, true),
            (&too_long, false),
            ("", false),
            ("East", false),
            ("-east", false),
            ("east-", false),
            ("east.west", false),
            ("öst", false),
        ] {
            assert_eq!(name.parse::<MemberName>().is_ok(), valid, "{name:?}");
        }
    }

    #[test]
    fn a_later_epoch_outranks_any_index() {
        let revision = |text: &str| text.parse::<Revision>().unwrap();
        assert!(revision("2.1") > revision("1.999"));
        assert!(revision("1.10") > revision("1.9"));
        assert_eq!(revision("3.14").to_string(), "3.14");
        for text in ["", "3", "3.", "a.b", "1.2.3", "-1.2"] {
            assert!(text.parse::<Revision>().is_err(), "{text:?}");
        }
    }
}

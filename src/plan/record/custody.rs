//! Who has had an engine's keys. The log gives them to every member, and takes nothing back.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::names::{MemberName, Revision};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct Custody {
    pub members: BTreeSet<MemberName>,
    /// Those that have left with keys that still work, each with the revision at which it left.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub left_with_authorities: BTreeMap<MemberName, Revision>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub left_with_passwords: BTreeMap<MemberName, Revision>,
}

impl Custody {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

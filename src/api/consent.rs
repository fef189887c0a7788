//! What a Namespace allows, by its own label and annotation.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::labels;

/// Those of one member, by namespace. One that allows nothing is absent.
pub type Consents = BTreeMap<String, NamespaceConsent>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct NamespaceConsent {
    /// Authors in other members are trusted with pods as local ones are.
    pub trusts_members: bool,
    /// The namespaces whose StretchClusters may put clients' Secrets here.
    pub secrets_from: BTreeSet<String>,
}

impl NamespaceConsent {
    /// Any tenant may write the annotation, and the leader holds every member's.
    const MOST_SOURCES: usize = 64;
    const LONGEST_NAME: usize = 63;

    pub fn of(namespace: &Value) -> Self {
        let text = |part: &str, key: &str| {
            namespace["metadata"][part][key]
                .as_str()
                .unwrap_or_default()
        };
        let sources = text("annotations", labels::SECRETS_FROM)
            .split(|c: char| !c.is_ascii_alphanumeric() && c != '-')
            .filter(|name| (1..=Self::LONGEST_NAME).contains(&name.len()));
        Self {
            trusts_members: text("labels", labels::TRUST_MEMBERS).eq_ignore_ascii_case("true"),
            secrets_from: sources
                .take(Self::MOST_SOURCES)
                .map(str::to_ascii_lowercase)
                .collect(),
        }
    }

    /// Why a client's Secret from `home` may not go in this namespace, which is called `name`.
    pub fn check_secrets(&self, name: &str, home: &str) -> Result<(), String> {
        if name == home || self.secrets_from.contains(home) {
            return Ok(());
        }
        let sources = Vec::from_iter(self.secrets_from.iter().map(String::as_str).chain([home]));
        Err(format!(
            "no namespace {name} has consented; there, run `kubectl annotate --overwrite namespace {name} {}={}`",
            labels::SECRETS_FROM,
            sources.join(",")
        ))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_list_counts_however_it_is_spaced_and_no_part_of_a_name_does() {
        let allows = |written: &str| {
            let namespace = json!({"metadata": {"annotations": {labels::SECRETS_FROM: written}}});
            NamespaceConsent::of(&namespace)
                .check_secrets("billing", "data")
                .is_ok()
        };
        for written in [
            "data",
            "other,data",
            "other, data ",
            "Data\n",
            r#"["a","data"]"#,
        ] {
            assert!(allows(written), "{written}");
        }
        for written in ["", "*", "data-2", "metadata", "dat"] {
            assert!(!allows(written), "{written}");
        }
    }
}

//! The namespaces that an operator manages.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Kind;

/// All of them by default.
#[derive(Clone, Debug, Default)]
pub struct Scope(Option<BTreeSet<Arc<str>>>);

/// What one watch follows: a kind in one namespace, or in all.
pub(super) type Feed = (Kind, Option<Arc<str>>);

impl Scope {
    /// With none `listed` it is all. The operator's `own` is always among them.
    pub fn new(listed: &[String], own: &str) -> Self {
        let names = listed.iter().map(String::as_str).chain([own]);
        Self((!listed.is_empty()).then(|| names.map(Arc::from).collect()))
    }

    pub fn has(&self, namespace: &str) -> bool {
        self.0
            .as_ref()
            .is_none_or(|listed| listed.contains(namespace))
    }

    pub(super) fn feeds(&self) -> Vec<Feed> {
        Vec::from_iter(Kind::ALL.into_iter().flat_map(|kind| {
            match &self.0 {
                Some(listed) if !kind.is_watched_everywhere() => listed
                    .iter()
                    .map(|name| (kind, Some(name.clone())))
                    .collect(),
                _ => vec![(kind, None)],
            }
        }))
    }
}

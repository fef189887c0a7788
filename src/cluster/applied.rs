//! What is left of a mirror once someone has applied a manifest over it.
//!
//! An apply removes only the fields that an earlier apply has set. So a mirror's `deletionPolicy:
//! Delete` would outlive a manifest that lacks it, and every later one too.

use serde_json::{Map, Value};

use super::items;
use crate::api::labels;

/// All that others than we have said of one part of a spec.
struct Claims<'a> {
    /// From the manifest of a client-side apply, or null.
    manifest: &'a Value,
    /// From the fields that each manager owns.
    owned: Vec<&'a Value>,
}

/// The spec without the fields that only we have written. One that was edited in place stays whole,
/// since its editor saw all of it.
pub fn spec_as_applied(copy: &Value) -> Value {
    let (mut spec, manifest) = (copy["spec"].clone(), last_applied(copy));
    if let Some(claims) = Claims::of(copy, &manifest) {
        for entry in managers(copy).filter(|entry| is_ours(entry)) {
            claims.drop_unclaimed(&mut spec, &entry["fieldsV1"]["f:spec"]);
        }
    }
    spec
}

/// Whether a copy's manifest lacks this field of the spec, and nobody has set it in another way.
pub(super) fn is_left_over(copy: &Value, field: &str) -> bool {
    let manifest = last_applied(copy);
    Claims::of(copy, &manifest).is_some_and(|claims| claims.on_field(field).is_empty())
}

fn managers(copy: &Value) -> impl Iterator<Item = &Value> {
    items(&copy["metadata"]["managedFields"])
}

fn is_ours(entry: &Value) -> bool {
    entry["manager"] == labels::FIELD_MANAGER
}

fn last_applied(copy: &Value) -> Value {
    let text = copy["metadata"]["annotations"][labels::LAST_APPLIED].as_str();
    serde_json::from_str(text.unwrap_or_default()).unwrap_or_default()
}

impl<'a> Claims<'a> {
    /// `None` unless a manifest has been applied.
    fn of(copy: &'a Value, manifest: &'a Value) -> Option<Self> {
        let others = || {
            let others = managers(copy).filter(|entry| !is_ours(entry));
            others.filter_map(|entry| Some((entry, entry["fieldsV1"].get("f:spec")?)))
        };
        // A server-side apply may be of a few fields only. A whole manifest names its engine.
        let is_whole = |(entry, fields): (&Value, &Value)| {
            entry["operation"] == "Apply" && fields.get("f:engine").is_some()
        };
        let is_applied = manifest["spec"].is_object() || others().any(is_whole);
        is_applied.then(|| Self {
            manifest: &manifest["spec"],
            owned: others().map(|(_, fields)| fields).collect(),
        })
    }

    fn is_empty(&self) -> bool {
        self.manifest.is_null() && self.owned.is_empty()
    }

    fn below(&self, member: &str, manifest: &'a Value) -> Self {
        let owned = self.owned.iter().filter_map(|it| it.get(member)).collect();
        Self { manifest, owned }
    }

    fn on_field(&self, name: &str) -> Self {
        self.below(&format!("f:{name}"), &self.manifest[name])
    }

    /// `ours` has `f:NAME` for each field of an object that we own, and `k:KEY` for each item of a list.
    fn drop_unclaimed(&self, value: &mut Value, ours: &Value) {
        for (member, ours) in ours.as_object().into_iter().flatten() {
            match (member.split_once(':'), &mut *value) {
                (Some(("f", name)), Value::Object(fields)) => match self.on_field(name) {
                    claims if claims.is_empty() => drop(fields.remove(name)),
                    claims => (fields.get_mut(name).into_iter())
                        .for_each(|field| claims.drop_unclaimed(field, ours)),
                },
                (Some(("k", key)), Value::Array(list)) => {
                    let key: Map<_, _> = serde_json::from_str(key).unwrap_or_default();
                    let has_key = |item: &Value| key.iter().all(|(name, it)| item[name] == *it);
                    let asked = items(self.manifest).find(|item| has_key(item));
                    match self.below(member, asked.unwrap_or(&Value::Null)) {
                        claims if claims.is_empty() => list.retain(|item| !has_key(item)),
                        claims => (list.iter_mut().filter(|item| has_key(item)))
                            .for_each(|item| claims.drop_unclaimed(item, ours)),
                    }
                }
                _ => {}
            }
        }
    }
}

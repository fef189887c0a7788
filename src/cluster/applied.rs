//! What is left of a mirror once someone has applied a manifest over it.
//!
//! An apply removes only the fields that an earlier apply has set. So a mirror's `deletionPolicy:
//! Delete` would outlive a manifest that lacks it, and every later one too.

use serde_json::Value;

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
        for entry in managers(copy).filter(|entry| labels::is_our_write(entry)) {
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

fn last_applied(copy: &Value) -> Value {
    let text = copy["metadata"]["annotations"][labels::LAST_APPLIED].as_str();
    serde_json::from_str(text.unwrap_or_default()).unwrap_or_default()
}

impl<'a> Claims<'a> {
    /// `None` unless a manifest has been applied.
    fn of(copy: &'a Value, manifest: &'a Value) -> Option<Self> {
        let others = || {
            let others = managers(copy).filter(|entry| !labels::is_our_write(entry));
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

    fn on_field(&self, name: &str) -> Self {
        let owned = self
            .owned
            .iter()
            .filter_map(|it| it.get(format!("f:{name}")));
        Self {
            manifest: &self.manifest[name],
            owned: owned.collect(),
        }
    }

    /// `ours` has `f:NAME` for each field that we own. Every list of a spec is owned as a whole.
    fn drop_unclaimed(&self, value: &mut Value, ours: &Value) {
        let Value::Object(fields) = value else { return };
        fields.retain(|name, field| {
            let Some(ours) = ours.get(format!("f:{name}")) else {
                return true;
            };
            let claims = self.on_field(name);
            claims.drop_unclaimed(field, ours);
            !claims.is_empty()
        });
    }
}

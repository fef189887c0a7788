//! A spec exactly as its author wrote it, so that no version of the operator drops a field.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;
use sha2::{Digest as _, Sha256};

use super::Spec;

/// A spec as compact JSON with sorted keys. Two are equal when their JSON is.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct RawSpec(#[schemars(with = "Value")] Arc<RawValue>);

impl RawSpec {
    /// Objects and lists, one inside the other. Kubernetes' own deepest field is at 12.
    pub const MAX_DEPTH: usize = 64;

    /// With all its pod templates. The rest of a record is left to a rollout and to its brokers.
    pub const MAX_BYTES: usize = 64 << 10;
    const TOO_LARGE: &str = "stretchplane.dev/too-large";

    pub fn new(mut spec: Value) -> Self {
        spec.sort_all_objects();
        let raw = serde_json::value::to_raw_value(&spec).expect("a JSON value serializes");
        Self(raw.into())
    }

    /// Fails on a field that this version does not know.
    pub fn parse(&self) -> Result<Spec, serde_json::Error> {
        serde_json::from_str(self.0.get())
    }

    pub fn to_value(&self) -> Value {
        serde_json::from_str(self.0.get()).unwrap_or_default()
    }

    pub fn digest(&self) -> Digest {
        Digest::of_bytes(self.0.get().as_bytes())
    }

    /// Whether some text in it may be that name. It costs less than parsing.
    pub fn mentions(&self, name: &str) -> bool {
        self.0.get().contains(&format!("\"{name}\""))
    }

    /// The length of the JSON, in bytes.
    pub fn size(&self) -> usize {
        self.0.get().len()
    }

    /// What to keep of a spec that is too large: enough to refuse it, and to notice an edit.
    pub fn stand_in(&self) -> Value {
        serde_json::json!({Self::TOO_LARGE: {"digest": self.digest(), "largest": self.largest_field()}})
    }

    /// Of a stand-in, that of the spec which it stands in for.
    pub fn largest_field(&self) -> Option<String> {
        let Value::Object(fields) = self.to_value() else {
            return None;
        };
        match fields.get(Self::TOO_LARGE) {
            Some(stand_in) => stand_in["largest"].as_str().map(str::to_owned),
            None => fields
                .into_iter()
                .max_by_key(|(_, value)| value.to_string().len())
                .map(|(name, _)| name),
        }
    }

    pub fn is_too_large(&self) -> bool {
        let rest = self.0.get().strip_prefix("{\"");
        self.size() > Self::MAX_BYTES || rest.is_some_and(|it| it.starts_with(Self::TOO_LARGE))
    }

    /// The number of objects in it, or more if its texts have braces.
    pub fn objects(&self) -> usize {
        self.0.get().matches('{').count()
    }

    pub fn is_too_deep(&self) -> bool {
        serde_json::from_str(self.0.get()).map_or(true, |spec| depth(&spec) > Self::MAX_DEPTH)
    }

    pub fn differences(&self, other: &Self) -> Vec<Difference> {
        let mut found = Vec::new();
        collect_differences("spec", &self.to_value(), &other.to_value(), &mut found);
        found
    }
}

/// One place at which two specs differ. A side that lacks the field has null.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Difference {
    /// Such as `spec.pools[west].replicas`.
    pub path: String,
    // The API server drops the nulls from an answer.
    #[serde(default)]
    pub from: Value,
    #[serde(default)]
    pub to: Value,
}

impl PartialEq for RawSpec {
    fn eq(&self, other: &Self) -> bool {
        self.0.get() == other.0.get()
    }
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

fn collect_differences(path: &str, left: &Value, right: &Value, found: &mut Vec<Difference>) {
    if left == right {
        return;
    }
    let found_before = found.len();
    match (left, right) {
        (Value::Object(a), Value::Object(b)) => {
            for key in a.keys().chain(b.keys()).collect::<BTreeSet<_>>() {
                collect_differences(&format!("{path}.{key}"), &left[key], &right[key], found);
            }
        }
        (Value::Array(a), Value::Array(b)) => {
            let names = a.iter().chain(b).filter_map(|item| item["name"].as_str());
            for name in names.collect::<BTreeSet<_>>() {
                let [a, b] = [a, b].map(|items| {
                    let named = items.iter().find(|item| item["name"] == name);
                    named.unwrap_or(&Value::Null)
                });
                collect_differences(&format!("{path}[{name}]"), a, b, found);
            }
        }
        _ => {}
    }
    if found.len() == found_before {
        found.push(Difference {
            path: path.to_owned(),
            from: left.clone(),
            to: right.clone(),
        });
    }
}

/// A short hash that is fit for a label's value and an object's name.
///
/// Digests are stored, and a template's digest decides whether a broker is restarted, so the way
/// in which they are made must never change.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Digest(String);

impl Digest {
    pub fn of(value: &impl Serialize) -> Self {
        let mut value = serde_json::to_value(value).expect("our types serialize as JSON");
        value.sort_all_objects();
        Self::of_bytes(value.to_string().as_bytes())
    }

    fn of_bytes(bytes: &[u8]) -> Self {
        let mut hex = format!("{:x}", Sha256::digest(bytes));
        hex.truncate(16);
        hex.shrink_to_fit();
        Self(hex)
    }
}

/// Takes a digest back from a label or an annotation.
impl From<&str> for Digest {
    fn from(text: &str) -> Self {
        Self(text.to_owned())
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn differences_name_fields_and_pools() {
        let pools =
            |a: u32, b: u32| json!([{"name": "a", "replicas": a}, {"name": "b", "replicas": b}]);
        let base = RawSpec::new(json!({"image": "x", "pools": pools(1, 1)}));
        for (other, expected) in [
            (json!({"pools": pools(1, 1), "image": "x"}), vec![]),
            (
                json!({"image": "y", "pools": pools(1, 1)}),
                vec!["spec.image"],
            ),
            (
                json!({"image": "x", "pools": pools(1, 3)}),
                vec!["spec.pools[b].replicas"],
            ),
            (
                json!({"image": "x", "pools": [{"name": "a", "replicas": 1}], "paused": true}),
                vec!["spec.paused", "spec.pools[b]"],
            ),
            (
                json!({"image": "x", "pools": [pools(1, 1)[1], pools(1, 1)[0]]}),
                vec!["spec.pools"],
            ),
        ] {
            let found = base.differences(&RawSpec::new(other));
            assert_eq!(Vec::from_iter(found.iter().map(|it| &it.path)), expected);
        }
    }

    #[test]
    fn a_number_keeps_its_last_digit() {
        let written = r#"{"config":{"ratio":0.9452706955539223}}"#;
        let spec = RawSpec::new(serde_json::from_str(written).unwrap());
        assert_eq!(spec.to_value().to_string(), written);
    }

    #[test]
    fn a_digest_is_the_start_of_the_sha256_of_sorted_json() {
        // printf '{"a":1,"b":2}' | sha256sum
        assert_eq!(
            Digest::of(&json!({"b": 2, "a": 1})),
            "43258cff783fe703".into()
        );
    }
}

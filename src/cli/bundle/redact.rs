//! Empties every field of an object in which people can put what they like, and remembers what
//! was there, so that it can be scrubbed from logs and messages too.
//!
//! A field goes for where it is. Its name cannot tell whether it holds a secret.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value, json};

use super::scrub::{REDACTED, is_sensitive};
use crate::api::labels;
use crate::cli::listing::{items, text};

/// A shorter value, such as `info`, would match all over a log. One whose name marks it as a
/// secret is sought even so, down to the second length.
const SHORTEST_SOUGHT: usize = 6;
const SHORTEST_SECRET: usize = 3;

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
/// Annotations that we or Kubernetes write, by how their keys begin.
const HARMLESS_ANNOTATIONS: [&str; 5] = [
    "stretchplane.dev/",
    "meta.helm.sh/",
    "deployment.kubernetes.io/",
    "pv.kubernetes.io/",
    "volume.kubernetes.io/",
];
/// Keys of our own Secrets whose values are all over the other objects.
const NO_SECRETS: [&str; 4] = ["endpoints", "username", "fleet", "spec.json"];

#[derive(Default)]
pub struct Redactor {
    secrets: BTreeSet<String>,
    suspects: BTreeSet<String>,
    /// A variable often holds a namespace or a member, and the archive would be of no use without.
    names: BTreeSet<String>,
}

impl Redactor {
    pub fn redact(&mut self, object: &mut Value) {
        let pools = items(object, "/spec/pools").iter();
        let names = ["/metadata/namespace", "/metadata/name"].map(|at| text(object, at));
        let names = names.into_iter().chain(pools.map(|it| text(it, "/member")));
        self.names.extend(names.map(str::to_owned));

        let is_secret = object["kind"] == "Secret";
        let is_ours = object["metadata"]["labels"][labels::CLUSTER].is_string();
        for field in ["data", "binaryData"] {
            for (key, value) in fields(object.get_mut(field)) {
                // We make a ConfigMap's files from settings and Secrets, so they hold nothing new.
                if is_secret && !(is_ours && NO_SECRETS.contains(&key.as_str())) {
                    let bytes = BASE64_STANDARD.decode(value.as_str().unwrap_or_default());
                    let text = String::from_utf8_lossy(&bytes.unwrap_or_default()).into_owned();
                    self.remember(&text, true);
                }
                *value = json!(REDACTED);
            }
        }
        self.walk(object);
    }

    /// Everything that was taken out and may be a secret.
    pub fn into_secrets(mut self) -> BTreeSet<String> {
        self.suspects.retain(|it| !self.names.contains(it));
        self.secrets.append(&mut self.suspects);
        self.secrets
    }

    fn walk(&mut self, value: &mut Value) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(|item| self.walk(item)),
            Value::Object(fields) => self.walk_fields(fields),
            _ => {}
        }
    }

    fn walk_fields(&mut self, object: &mut Map<String, Value>) {
        object.remove("managedFields");
        // A sidecar's command line is anybody's. These two containers' are the chart's and ours.
        let name = object.get("name").and_then(Value::as_str);
        let is_our_container = matches!(name, Some("stretchplane" | "broker"));
        for (key, value) in object {
            match key.as_str() {
                "config" | "set" | "volumeAttributes" => self.empty(value, false),
                "command" | "args" if !is_our_container => self.empty(value, false),
                "annotations" => self.annotations(value),
                "env" | "httpHeaders" => {
                    for variable in value.as_array_mut().into_iter().flatten() {
                        let is_secret = is_sensitive(text(variable, "/name"));
                        if let Some(value) = variable.get_mut("value") {
                            self.empty(value, is_secret);
                        }
                    }
                }
                _ => self.walk(value),
            }
        }
    }

    fn annotations(&mut self, annotations: &mut Value) {
        for (key, value) in fields(Some(annotations)) {
            if key == LAST_APPLIED {
                // It may hold values that the object itself no longer does.
                let applied = serde_json::from_str(value.as_str().unwrap_or_default());
                self.redact(&mut applied.unwrap_or_default());
                *value = json!(REDACTED);
            } else if !HARMLESS_ANNOTATIONS.iter().any(|it| key.starts_with(it)) {
                self.empty(value, is_sensitive(key));
            }
        }
    }

    /// Keeps the keys, and those numbers and booleans whose keys give no cause for doubt.
    fn empty(&mut self, value: &mut Value, is_secret: bool) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(|it| self.empty(it, is_secret)),
            Value::Object(fields) => {
                for (key, value) in fields {
                    self.empty(value, is_secret || is_sensitive(key));
                }
            }
            Value::String(text) => {
                self.remember(text, is_secret);
                *value = json!(REDACTED);
            }
            Value::Number(number) if is_secret => {
                self.remember(&number.to_string(), false);
                *value = json!(REDACTED);
            }
            Value::Number(_) | Value::Bool(_) | Value::Null => {}
        }
    }

    /// A program may quote only a part: one line, one field, or what follows `=`.
    fn remember(&mut self, text: &str, is_secret: bool) {
        if let Ok(mut document @ (Value::Object(_) | Value::Array(_))) = serde_json::from_str(text)
        {
            return self.empty(&mut document, is_secret);
        }
        // Certificates are public, and the scrubber knows a key by its form.
        if text.trim_start().starts_with("-----BEGIN ") {
            return;
        }
        for line in text.lines().map(str::trim) {
            match line.len() {
                SHORTEST_SECRET.. if is_secret => drop(self.secrets.insert(line.to_owned())),
                SHORTEST_SOUGHT.. => drop(self.suspects.insert(line.to_owned())),
                _ => {}
            }
            let parts = super::scrub::secrets_within(line);
            let parts = parts.filter(|part| part.len() >= SHORTEST_SECRET);
            self.secrets.extend(parts.map(str::to_owned));
        }
    }
}

fn fields(object: Option<&mut Value>) -> impl Iterator<Item = (&String, &mut Value)> {
    object.and_then(Value::as_object_mut).into_iter().flatten()
}

//! What a StretchCluster object of the local cluster is to us: a mirror, or someone's word.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::api::{Digest, RawSpec, labels};
use crate::cluster::{Object, items};
use crate::plan::{CopyReport, Withheld};

/// They are in the record, whose size is limited.
const MOST_BYTES_OF_LABELS: usize = 2048;

pub struct CopyObject {
    pub spec: RawSpec,
    /// For a mirror, that of the spec that we wrote, which a webhook may have added to.
    pub digest: Digest,
    pub is_mirror: bool,
    /// It is a mirror that someone else has created, as a backup tool does.
    pub is_restored: bool,
    pub has_mirror_label: bool,
    pub has_finalizer: bool,
    pub terminating: bool,
    /// It is terminating, and we have seen that this is no cascade.
    pub is_deletion_requested: bool,
    author: Option<String>,
    /// The whole object.
    pub value: Value,
}

impl CopyObject {
    pub fn of(object: &Object) -> Self {
        let value = object.value();
        let metadata = &value["metadata"];
        let has_mirror_label = metadata["labels"][labels::MIRROR] == "true";
        // Whoever applies a manifest over our mirror leaves its label to us. Whoever restores the
        // mirror brings that label along.
        let managers = || items(&metadata["managedFields"]);
        let is_restored = managers().any(manages_mirror_label)
            && !managers().any(|entry| labels::is_our_write(entry) && manages_mirror_label(entry));
        let is_author = |entry: &Value| {
            !labels::is_our_write(entry)
                && manages_spec(entry)
                && !(is_restored && manages_mirror_label(entry))
        };
        let was_applied = metadata["annotations"].get(labels::LAST_APPLIED).is_some();
        let is_mirror =
            has_mirror_label && !managers().any(is_author) && (is_restored || !was_applied);

        let spec = RawSpec::new(value["spec"].clone());
        let written = metadata["annotations"][labels::DIGEST].as_str();
        let written = written.filter(|_| is_mirror && !is_restored);
        let has_finalizer = items(&metadata["finalizers"]).any(|name| name == labels::FINALIZER);
        Self {
            digest: written.map_or_else(|| spec.digest(), Digest::from),
            spec,
            is_mirror,
            is_restored: is_mirror && is_restored,
            has_mirror_label,
            has_finalizer,
            terminating: object.terminating,
            is_deletion_requested: object.terminating
                && metadata["annotations"][labels::DELETION_REQUESTED] == *object.uid,
            author: object.author.as_deref().map(str::to_owned),
            value,
        }
    }

    /// `None` for a copy that is going and that we do not hold: it merely vanishes.
    pub fn report(mut self) -> Option<CopyReport> {
        // Until we have taken off what is left of the mirror, its spec is nobody's word.
        if self.has_mirror_label && !self.is_mirror {
            let written = self.value["metadata"]["annotations"][labels::DIGEST].as_str();
            (self.is_mirror, self.digest) = (true, written.unwrap_or_default().into());
        }
        let withheld = if self.terminating && !self.is_deletion_requested {
            Some(Withheld::MayBeGoing)
        } else {
            self.spec.is_too_deep().then_some(Withheld::TooDeep)
        };
        let metadata = &self.value["metadata"];
        let version = json!({"created": metadata["creationTimestamp"], "uid": metadata["uid"], "generation": metadata["generation"]});
        let is_worth_sending = !self.is_mirror && withheld.is_none() && !self.spec.is_too_large();
        let labels = self.labels_for_mirrors();
        let largest_field = self
            .spec
            .is_too_large()
            .then(|| self.spec.largest_field())
            .flatten();
        (!self.terminating || self.has_finalizer).then(|| CopyReport {
            labels,
            largest_field,
            digest: self.digest,
            is_mirror: self.is_mirror,
            deleted: self.is_deletion_requested,
            spec: is_worth_sending.then_some(self.spec),
            withheld,
            refusal: None,
            manager: self.author.filter(|_| is_worth_sending),
            version: serde_json::from_value(version).ok(),
        })
    }

    fn labels_for_mirrors(&self) -> BTreeMap<String, String> {
        let all = self.value["metadata"]["labels"]
            .as_object()
            .filter(|_| !self.is_mirror);
        let mut bytes = 0;
        (all.into_iter().flatten())
            .filter(|(key, _)| !labels::is_a_claim(key))
            .filter_map(|(key, value)| Some((key.clone(), value.as_str()?.to_owned())))
            .take_while(|(key, value)| {
                bytes += key.len() + value.len();
                bytes <= MOST_BYTES_OF_LABELS
            })
            .collect()
    }

    /// The finalizers other than ours.
    pub fn other_finalizers(&self) -> Vec<&Value> {
        items(&self.value["metadata"]["finalizers"])
            .filter(|name| *name != labels::FINALIZER)
            .collect()
    }

    /// The field managers, with us in the place of whoever restored it.
    pub fn reclaimed_managers(&self) -> Vec<Value> {
        let mut entries = Vec::from_iter(items(&self.value["metadata"]["managedFields"]).cloned());
        for entry in entries.iter_mut().filter(|it| manages_mirror_label(it)) {
            entry["manager"] = labels::FIELD_MANAGER.into();
        }
        entries
    }

    /// The field managers, without our claim to the spec.
    pub fn other_managers(&self) -> Vec<&Value> {
        let entries = items(&self.value["metadata"]["managedFields"]);
        entries
            .filter(|entry| !(labels::is_our_write(entry) && manages_spec(entry)))
            .collect()
    }
}

fn manages_spec(entry: &Value) -> bool {
    entry["fieldsV1"].get("f:spec").is_some()
}

fn manages_mirror_label(entry: &Value) -> bool {
    let labels = &entry["fieldsV1"]["f:metadata"]["f:labels"];
    labels.get(format!("f:{}", labels::MIRROR)).is_some()
}

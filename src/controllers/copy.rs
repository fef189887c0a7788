//! What a StretchCluster object of the local cluster is to us: a mirror, or someone's word.

use serde_json::Value;

use crate::api::{RawSpec, labels};
use crate::cluster::{Object, items};
use crate::plan::{CopyReport, MAX_SPEC_BYTES, Withheld};

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

pub struct CopyObject {
    pub spec: RawSpec,
    pub is_mirror: bool,
    pub has_mirror_label: bool,
    pub has_finalizer: bool,
    pub terminating: bool,
    /// It is terminating, and we have seen that this is no cascade.
    pub is_deletion_requested: bool,
    /// The whole object.
    pub value: Value,
}

impl CopyObject {
    pub fn of(object: &Object) -> Self {
        let value = object.value();
        let metadata = &value["metadata"];
        let has_mirror_label = metadata["labels"][labels::MIRROR] == "true";
        let is_applied = metadata["annotations"].get(LAST_APPLIED).is_some()
            || items(&metadata["managedFields"])
                .any(|entry| !is_ours(entry) && manages_spec(entry));
        let has_finalizer = items(&metadata["finalizers"]).any(|name| name == labels::FINALIZER);
        Self {
            spec: RawSpec::new(value["spec"].clone()),
            is_mirror: has_mirror_label && !is_applied,
            has_mirror_label,
            has_finalizer,
            terminating: object.terminating,
            is_deletion_requested: object.terminating
                && metadata["annotations"][labels::DELETION_REQUESTED] == *object.uid,
            value,
        }
    }

    /// `None` for a copy that is going and that we do not hold: it merely vanishes.
    pub fn report(self) -> Option<CopyReport> {
        let withheld = if self.terminating && !self.is_deletion_requested {
            Some(Withheld::MayBeGoing)
        } else {
            self.spec.is_too_deep().then_some(Withheld::TooDeep)
        };
        let is_worth_sending =
            !self.is_mirror && withheld.is_none() && self.spec.size() <= MAX_SPEC_BYTES;
        (!self.terminating || self.has_finalizer).then(|| CopyReport {
            digest: self.spec.digest(),
            is_mirror: self.is_mirror,
            deleted: self.is_deletion_requested,
            spec: is_worth_sending.then_some(self.spec),
            withheld,
        })
    }

    /// The finalizers other than ours.
    pub fn other_finalizers(&self) -> Vec<&Value> {
        items(&self.value["metadata"]["finalizers"])
            .filter(|name| *name != labels::FINALIZER)
            .collect()
    }

    /// The field managers, without our claim to the spec.
    pub fn other_managers(&self) -> Vec<&Value> {
        let entries = items(&self.value["metadata"]["managedFields"]);
        entries
            .filter(|entry| !(is_ours(entry) && manages_spec(entry)))
            .collect()
    }
}

fn is_ours(entry: &Value) -> bool {
    entry["manager"] == labels::FIELD_MANAGER
}

fn manages_spec(entry: &Value) -> bool {
    entry["fieldsV1"].get("f:spec").is_some()
}

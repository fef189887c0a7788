//! An object of the local cluster, as we keep it in memory.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Kind, Packed, Packer, applied, items};
use crate::api::{RawSpec, labels};
use crate::names::{ClusterKey, Revision};

const DELETION_POLICY: &str = "deletionPolicy";

static PACKERS: [Packer; Kind::ALL.len()] = [const { Packer::new() }; _];

/// Kept as compressed JSON and decoded on use. That takes a fraction of the memory of typed objects,
/// and an object that cannot be decoded fails its own pass rather than the watch of its kind.
#[derive(Debug)]
pub struct Object {
    pub kind: Kind,
    /// The StretchCluster that it is, or is labelled with. A Namespace or a Node has an empty name here.
    pub cluster: ClusterKey,
    /// That of `cluster`, but for a client's Secret in the client's own.
    pub namespace: Arc<str>,
    pub name: Box<str>,
    pub uid: Box<str>,
    pub resource_version: Box<str>,
    pub generation: Option<i64>,
    pub terminating: bool,
    /// The revision at which we wrote it for `cluster`; `None` if we did not.
    pub revision: Option<Revision>,
    /// We wrote it in this other namespace, and it was restored here. So it is not ours.
    pub restored_from: Option<Box<str>>,
    /// Of a StretchCluster: the field manager, other than ourselves, that last wrote its spec.
    pub author: Option<Box<str>>,
    json: Packed,
}

impl Object {
    pub fn new(kind: Kind, mut value: Value) -> Self {
        let author = (kind == Kind::StretchCluster).then(|| last_author(&value));
        slim(kind, &mut value);
        let metadata = &value["metadata"];
        let text = |field: &str| metadata[field].as_str().unwrap_or_default();
        let annotation = |key: &str| metadata["annotations"][key].as_str();
        let owner = annotation(labels::OWNER);
        let restored_from = annotation(labels::HOME).filter(|home| *home != text("namespace"));
        let owners_namespace = annotation(labels::OWNER_NAMESPACE)
            .filter(|_| kind == Kind::Secret && restored_from.is_none());
        let mut cluster = match kind {
            Kind::Namespace => ClusterKey::new(text("name"), ""),
            Kind::Node => ClusterKey::new("", ""),
            Kind::StretchCluster => ClusterKey::new(text("namespace"), text("name")),
            _ => {
                let name = owner.or(metadata["labels"][labels::CLUSTER].as_str());
                ClusterKey::new(text("namespace"), name.unwrap_or_default())
            }
        };
        let namespace = cluster.namespace.clone();
        cluster.namespace = owners_namespace.map_or(cluster.namespace, Arc::from);
        let revision = annotation(labels::REVISION).and_then(|text| text.parse().ok());
        let owner = owner.filter(|_| restored_from.is_none());
        Self {
            kind,
            cluster,
            namespace,
            name: text("name").into(),
            uid: text("uid").into(),
            resource_version: text("resourceVersion").into(),
            generation: metadata["generation"].as_i64(),
            terminating: metadata["deletionTimestamp"].is_string(),
            revision: owner.map(|_| revision.unwrap_or_default()),
            restored_from: restored_from.map(Into::into),
            author: author.flatten(),
            json: PACKERS[kind as usize].pack(&value),
        }
    }

    pub fn is_ours(&self) -> bool {
        self.revision.is_some()
    }

    /// Whether it is in the namespace of its StretchCluster.
    pub fn is_at_home(&self) -> bool {
        self.namespace == self.cluster.namespace
    }

    pub fn decode<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        self.json.unpack()
    }

    pub fn value(&self) -> Value {
        self.decode().unwrap_or_default()
    }
}

fn last_author(copy: &Value) -> Option<Box<str>> {
    let entries = items(&copy["metadata"]["managedFields"]);
    let authors =
        entries.filter(|it| !labels::is_our_write(it) && it["fieldsV1"].get("f:spec").is_some());
    let last = authors.max_by_key(|entry| entry["time"].as_str())?;
    last["manager"].as_str().map(Into::into)
}

/// Drops what no controller reads.
fn slim(kind: Kind, value: &mut Value) {
    if !value["metadata"].is_object() {
        return;
    }
    // The items of a list of a built-in kind come without these.
    let resource = kind.resource();
    value["apiVersion"] = resource.api_version.into();
    value["kind"] = resource.kind.into();

    let mut retain = |part: &str, keep: &dyn Fn(&str) -> bool| {
        if let Some(Value::Object(fields)) = value.get_mut(part) {
            fields.retain(|field, _| keep(field));
        }
    };
    // A StretchCluster's field managers tell whether someone has taken a mirror over.
    if kind != Kind::StretchCluster {
        retain("metadata", &|field| field != "managedFields");
    }
    match kind {
        Kind::Pod => retain("spec", &|field| ["volumes", "nodeName"].contains(&field)),
        Kind::StretchCluster => slim_copy(value),
        Kind::Node => {
            retain("metadata", &|field| {
                !["labels", "annotations"].contains(&field)
            });
            retain("spec", &|field| {
                ["unschedulable", "taints"].contains(&field)
            });
            retain("status", &|_| false);
        }
        Kind::Namespace => {
            const READ: [&str; 4] = [
                labels::USER_RANGE,
                labels::GROUP_RANGE,
                labels::SECRETS_FROM,
                labels::TRUST_MEMBERS,
            ];
            for part in ["labels", "annotations"] {
                if let Some(Value::Object(marks)) = value["metadata"].get_mut(part) {
                    marks.retain(|key, _| READ.contains(&&**key));
                }
            }
        }
        _ => {}
    }
}

/// Any tenant can make one of a megabyte, and its managed fields and last applied manifest are as
/// large again. Only a mirror is ever written back whole.
fn slim_copy(value: &mut Value) {
    let spec = RawSpec::new(value["spec"].clone());
    if spec.is_too_large() {
        value["spec"] = spec.stand_in();
    }
    let has_mirror_label = value["metadata"]["labels"][labels::MIRROR] == "true";
    // A mirror that was taken over under 0.1.0 has kept the fields that its manifest lacks.
    if !has_mirror_label
        && value["spec"][DELETION_POLICY] == "Delete"
        && applied::is_left_over(value, DELETION_POLICY)
    {
        (value["spec"].as_object_mut()).and_then(|spec| spec.remove(DELETION_POLICY));
    }
    let metadata = &mut value["metadata"];

    if !has_mirror_label || items(&metadata["managedFields"]).all(labels::is_our_write) {
        (metadata.as_object_mut()).and_then(|fields| fields.remove("managedFields"));
    }
    if !has_mirror_label && let Some(Value::Object(annotations)) = metadata.get_mut("annotations") {
        annotations.retain(|key, _| key.starts_with("stretchplane.dev/"));
    }
}

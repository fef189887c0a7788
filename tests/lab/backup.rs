//! Saves and restores objects as Velero and its like do.

use anyhow::Context;
use http::Method;
use serde_json::{Value, json};

use super::cluster::collection;
use super::{Cluster, Result};

/// One object in a backup.
pub struct Saved {
    plural: String,
    /// It has no UID, owner or status.
    pub object: Value,
}

impl Cluster {
    /// Takes one object into a backup.
    pub async fn save(&self, plural: &str, namespace: &str, name: &str) -> Result<Saved> {
        let mut object = self.get(plural, namespace, name).await?;
        let fields = object.as_object_mut().context("it is an object")?;
        fields.remove("status");
        let metadata = fields["metadata"].as_object_mut();
        let kept = ["name", "labels", "annotations", "finalizers"];
        (metadata.context("it has metadata")?).retain(|field, _| kept.contains(&&**field));
        Ok(Saved {
            plural: plural.to_owned(),
            object,
        })
    }

    /// Creates a saved object anew, under the backup tool's own field manager.
    pub async fn restore(&self, saved: &Saved, namespace: &str) -> Result<Value> {
        let mut object = saved.object.clone();
        object["metadata"]["labels"]["velero.io/restore-name"] = json!("nightly");
        let path = collection(&saved.plural, namespace) + "?fieldManager=velero";
        self.request(Method::POST, &path, Some(&object)).await
    }
}

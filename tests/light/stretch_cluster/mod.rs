//! StretchClusters on real API servers. No pod runs here, so an engine never gets past founding.

mod accidents;
mod children;
mod consent;
mod copies;
mod deletion;
mod input;
mod mixed_versions;
mod platforms;
mod random_specs;
mod restores;
mod rewrites;
mod schema;
mod settings;
mod status;

use anyhow::ensure;
use serde_json::{Value, json};

use crate::lab::{Group, Lab, Member, PATIENCE, Result, Test, eventually, is_in_state};

const MEMBERS: [&str; 3] = ["east", "west", "north"];
const NAMESPACE: &str = "data";
const MIRROR: &str = "stretchplane.dev/mirror";

pub fn tests() -> Vec<Test> {
    let modules = [
        accidents::tests(),
        children::tests(),
        consent::tests(),
        copies::tests(),
        deletion::tests(),
        input::tests(),
        mixed_versions::tests(),
        platforms::tests(),
        random_specs::tests(),
        restores::tests(),
        rewrites::tests(),
        schema::tests(),
        settings::tests(),
        status::tests(),
    ];
    modules.into_iter().flatten().collect()
}

async fn group(lab: &Lab, members: &[&str]) -> Result<Group> {
    let group = lab.group(members).await?;
    group.create_namespace(NAMESPACE).await?;
    Ok(group)
}

/// An etcd with one broker in each of `members`.
fn manifest(name: &str, members: &[&str]) -> Value {
    let pools = members
        .iter()
        .map(|member| json!({"name": member, "member": member, "replicas": 1}));
    json!({
        "apiVersion": "stretchplane.dev/v1alpha1",
        "kind": "StretchCluster",
        "metadata": {"namespace": NAMESPACE, "name": name},
        "spec": {"engine": "etcd", "image": "etcd:v3.6.11", "pools": Value::from_iter(pools)},
    })
}

fn with(mut manifest: Value, field: &str, value: Value) -> Value {
    manifest["spec"][field] = value;
    manifest
}

impl Member {
    async fn author(&self, manifest: &Value) -> Result {
        self.cluster.apply(&manifest.to_string()).await
    }

    /// Waits for an object that passes `check`.
    async fn has(&self, plural: &str, name: &str, check: impl Fn(&Value) -> bool) -> Result<Value> {
        let what = format!("{plural} {name} in {}", self.name);
        eventually(&what, PATIENCE, async || {
            let object = self.cluster.get(plural, NAMESPACE, name).await?;
            ensure!(check(&object), "it is {object}");
            Ok(object)
        })
        .await
    }

    async fn lacks(&self, plural: &str, name: &str) -> Result {
        let what = format!("{plural} {name} to go from {}", self.name);
        eventually(&what, PATIENCE, async || {
            let object = self.cluster.find(plural, NAMESPACE, name).await?;
            ensure!(object.is_none(), "it is {}", json!(object));
            Ok(())
        })
        .await
    }

    /// Waits until a copy's status speaks of its generation, and has these conditions.
    async fn shows(&self, name: &str, state: &str) -> Result<Value> {
        self.has("stretchclusters", name, |copy| {
            copy["status"]["observedGeneration"] == copy["metadata"]["generation"]
                && is_in_state(&copy["status"], state)
        })
        .await
    }

    /// Authors a manifest, and waits until it is `Stalled` for that reason with these words.
    async fn refuses(&self, manifest: &Value, reason: &str, words: &str) -> Result {
        self.author(manifest).await?;
        let name = manifest["metadata"]["name"].as_str().unwrap_or_default();
        let copy = self.shows(name, &format!("Stalled=True/{reason}")).await?;
        let message = message(&copy, "Stalled");
        ensure!(message.contains(words), "{words:?} is not in: {message}");
        Ok(())
    }

    /// Waits for the StatefulSet of the pool that is named after this member.
    async fn runs(&self, name: &str) -> Result<Value> {
        self.has("statefulsets", &format!("{name}-{}", self.name), |_| true)
            .await
    }

    /// Waits until StretchClusters have at least so many Events.
    async fn events(&self, count: usize) -> Result<Vec<Value>> {
        eventually("the Events", PATIENCE, async || {
            // A busy API server writes Events of its own about Services.
            let mut events = self.cluster.list("events", NAMESPACE, "").await?;
            events.retain(|event| event["involvedObject"]["kind"] == "StretchCluster");
            ensure!(events.len() >= count, "there are {events:?}");
            Ok(events)
        })
        .await
    }

    /// Everything that carries a StretchCluster's label.
    async fn children(&self, name: &str) -> Result<Vec<Value>> {
        let selector = format!("stretchplane.dev/cluster%3D{name}");
        let mut children = Vec::new();
        for plural in crate::lab::CHILDREN {
            children.extend(self.cluster.list(plural, NAMESPACE, &selector).await?);
        }
        Ok(children)
    }
}

fn is_mirror(copy: &Value) -> bool {
    copy["metadata"]["labels"][MIRROR] == "true"
}

fn message<'a>(copy: &'a Value, condition: &str) -> &'a str {
    crate::lab::condition(copy, condition)["message"]
        .as_str()
        .unwrap_or_default()
}

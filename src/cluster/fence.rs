//! Every write that a controller makes, so that no stale replica can undo a newer decision.
//!
//! Each write first checks that the head is still ours. An update also carries a
//! `resourceVersion` and never lowers the revision, and a delete carries a UID. A write returns
//! once the cache shows it, so the next pass never acts on the state from before.

use std::sync::Arc;
use std::time::Duration;

use kube::Client;
use kube::api::{
    DeleteParams, GetParams, Patch, PatchParams, PostParams, Preconditions, PropagationPolicy,
};
use kube::core::request;
use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::client::{is_conflict, is_not_found};
use super::covers::covers;
use super::rewrites::Rewrites;
use super::watch::list;
use super::{Cache, Kind, Object, Ownership, OwnershipError, Scope, Troubles, cascade, json};
use crate::api::{Digest, Problem, Reason, labels};
use crate::names::{ClusterKey, Epoch, Revision};

const CACHE_DEADLINE: Duration = Duration::from_secs(10);
/// A write that has been failing for this long is named in status, whatever the cause.
const LASTING: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Fence {
    client: Client,
    cache: Cache,
    ownership: Ownership,
    rewrites: Rewrites,
    troubles: Troubles,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Not a failure: look again.
    #[error("{0} changed while it was being written")]
    Changed(String),
    #[error("{0} exists and was not made for this StretchCluster; rename or delete one of the two")]
    NameTaken(String),
    #[error("the API server rejects {0}: {1}")]
    Rejected(String, String),
    #[error("{0} cannot be written: {1}")]
    Failing(String, String),
    #[error("{0} was written at revision {1}, which is newer than the decision in hand")]
    Newer(String, Revision),
    #[error("the write of {0} has not shown up in its watch")]
    NotSeen(String),
    #[error("cannot write {0}")]
    Request(String, #[source] Box<kube::Error>),
    #[error("cannot read {0}")]
    Read(String, #[source] Box<kube::Error>),
    #[error("a rendered object has no name, or is of a kind that is not watched")]
    Unwatched,
    #[error(transparent)]
    Ownership(#[from] OwnershipError),
}

impl Error {
    /// What to tell the user, if trying again will not help.
    pub fn problem(&self) -> Option<Problem> {
        let reason = match self {
            Self::NameTaken(_) => Reason::NameTaken,
            Self::Rejected(..) | Self::Failing(..) => Reason::ObjectRejected,
            _ => return None,
        };
        Some(Problem::new(reason, self.to_string()))
    }
}

impl Fence {
    pub fn new(client: Client, cache: Cache, ownership: Ownership) -> Self {
        Self {
            client,
            cache,
            ownership,
            rewrites: Rewrites::default(),
            troubles: Troubles::default(),
        }
    }

    /// For a change that has no precondition of its own, such as a call to an engine.
    pub async fn verify(&self) -> Result<(), Error> {
        Ok(self.ownership.verify().await?)
    }

    /// Whether a copy that is being deleted goes only because its namespace or its CRD does.
    pub async fn is_cascade(&self, copy: &Object) -> Result<bool, Error> {
        let what = || format!("what deleted {}", Target::of(copy));
        cascade::took(&self.client, copy)
            .await
            .map_err(|error| match error {
                kube::Error::Api(status) if status.code == 403 => {
                    Error::Rejected(format!("the question of {}", what()), status.message)
                }
                error => Error::Read(what(), Box::new(error)),
            })
    }

    /// Makes an object of ours what `wanted` says, and writes nothing if it already is.
    pub async fn ensure(
        &self,
        cluster: &ClusterKey,
        revision: Revision,
        wanted: &impl Serialize,
    ) -> Result<Arc<Object>, Error> {
        let mut wanted = json!(wanted);
        let kind = Kind::of(&wanted);
        let name = wanted["metadata"]["name"].as_str().map(str::to_owned);
        let (kind, name) = kind.zip(name).ok_or(Error::Unwatched)?;
        let namespace = wanted["metadata"]["namespace"]
            .as_str()
            .unwrap_or(&cluster.namespace)
            .to_owned();
        let target = Target::new(kind, &namespace, &name);

        let digest = Digest::of(&wanted);
        wanted["metadata"]["annotations"][labels::DIGEST] = json!(digest);
        wanted["metadata"]["annotations"][labels::OWNER] = json!(cluster.name);
        wanted["metadata"]["annotations"][labels::HOME] = json!(namespace);
        if namespace != *cluster.namespace {
            wanted["metadata"]["annotations"][labels::OWNER_NAMESPACE] = json!(cluster.namespace);
        }
        let is_as_wanted = |live: &Value| {
            // Nothing defaults a NodePool's fields, so there an added field is an edit too.
            (kind != Kind::NodePool || live["spec"] == wanted["spec"]) && covers(live, &wanted)
        };

        // The cache lacks an object whose label was removed, and one that is not ours.
        let live = match self.cache.get(kind, &namespace, &name) {
            None => self.read(target).await?,
            cached => cached,
        };
        if let Some(live) = &live {
            // Kubernetes has made one for a Service of ours that once had a selector.
            let inherited = (kind == Kind::Endpoints).then(Revision::default);
            let written_at = live
                .revision
                .or(inherited)
                .filter(|_| live.cluster == *cluster);
            let written_at = written_at.ok_or_else(|| Error::NameTaken(target.to_string()))?;
            if live.terminating {
                let cause = "it is being deleted, and a finalizer holds it; find out whose";
                return Err(self.lasting(target, cause, Error::Changed(target.to_string())));
            }
            if is_as_wanted(&live.value()) || self.rewrites.explain(live, &digest) {
                return Ok(live.clone());
            }
            if written_at > revision {
                let cause = format!(
                    "another group wrote it, as when it was restored from a backup after this \
                     group was founded; take its annotation {} off",
                    labels::REVISION
                );
                let newer = Error::Newer(target.to_string(), written_at);
                return Err(self.lasting(target, &cause, newer));
            }
        }
        let mut sent = wanted.clone();
        if let Some(live) = &live {
            keep_what_others_added(&live.value()["metadata"], &mut sent["metadata"]);
        }
        sent["metadata"]["annotations"][labels::REVISION] = json!(revision);
        let written = match live {
            Some(live) => self.replace(&live, sent).await?,
            None => self.create_at(target, sent).await?,
        };
        if !is_as_wanted(&written.value()) {
            self.rewrites.note(digest, written.clone(), &self.cache);
        }
        Ok(written)
    }

    pub async fn create(
        &self,
        kind: Kind,
        cluster: &ClusterKey,
        name: &str,
        object: Value,
    ) -> Result<Arc<Object>, Error> {
        self.create_at(Target::new(kind, &cluster.namespace, name), object)
            .await
    }

    async fn create_at(&self, target: Target<'_>, object: Value) -> Result<Arc<Object>, Error> {
        let request = target.requests().create(&post(), object.to_string().into());
        self.write(target, None, request).await
    }

    /// Replaces exactly the version `live`.
    pub async fn replace(&self, live: &Object, object: Value) -> Result<Arc<Object>, Error> {
        let target = Target::of(live);
        let body = pinned(live, object).to_string().into();
        let request = target.requests().replace(&live.name, &post(), body);
        self.write(target, Some(live), request).await
    }

    /// Applies a JSON merge patch to exactly the version `live`.
    pub async fn patch(&self, live: &Object, patch: Value) -> Result<Arc<Object>, Error> {
        let target = Target::of(live);
        let params = PatchParams {
            field_manager: Some(labels::FIELD_MANAGER.to_owned()),
            ..PatchParams::default()
        };
        let patch = Patch::Merge(pinned(live, patch));
        let request = target.requests().patch(&live.name, &params, &patch);
        self.write(target, Some(live), request).await
    }

    /// Replaces the status of exactly the version `live`, unless it is the same already.
    pub async fn set_status(&self, live: &Object, status: &impl Serialize) -> Result<(), Error> {
        let (mut object, status) = (live.value(), json!(status));
        if object["status"] == status {
            return Ok(());
        }
        object["status"] = status;
        let target = Target::of(live);
        let body = object.to_string().into();
        let request = (target.requests()).replace_subresource("status", &live.name, &post(), body);
        self.write(target, Some(live), request).await.map(drop)
    }

    /// Deletes the object with this UID, unless a newer decision wrote it. Not found is done.
    pub async fn delete(&self, live: &Object, revision: Revision) -> Result<(), Error> {
        self.delete_within(live, revision, None).await
    }

    /// As [`Self::delete`], with these seconds in place of a pod's own grace period.
    pub async fn delete_within(
        &self,
        live: &Object,
        revision: Revision,
        grace_period_seconds: Option<u32>,
    ) -> Result<(), Error> {
        let target = Target::of(live);
        if let Some(written_at) = live.revision.filter(|written_at| *written_at > revision) {
            return Err(Error::Newer(target.to_string(), written_at));
        }
        if live.terminating {
            return Ok(());
        }
        // A mirror keeps its UID when someone takes it over.
        let is_copy = live.kind == Kind::StretchCluster;
        let params = DeleteParams {
            preconditions: Some(Preconditions {
                uid: Some(live.uid.to_string()),
                resource_version: is_copy.then(|| live.resource_version.to_string()),
            }),
            propagation_policy: Some(PropagationPolicy::Background),
            grace_period_seconds,
            ..DeleteParams::default()
        };
        self.verify().await?;
        match self
            .send(target.requests().delete(&live.name, &params))
            .await
        {
            Err(error) if !is_not_found(&error) => return Err(self.explain(target, error)),
            _ => self.troubles.end(&target.to_string()),
        }
        let is_going =
            |now: Option<&Object>| now.is_none_or(|now| now.uid != live.uid || now.terminating);
        self.until_cached(target, is_going).await
    }

    async fn read(&self, target: Target<'_>) -> Result<Option<Arc<Object>>, Error> {
        match self
            .send(target.requests().get(target.name, &GetParams::default()))
            .await
        {
            Ok(value) => Ok(Some(Arc::new(Object::new(target.kind, value)))),
            Err(error) if is_not_found(&error) => Ok(None),
            Err(error) => Err(self.explain(target, error)),
        }
    }

    async fn write(
        &self,
        target: Target<'_>,
        before: Option<&Object>,
        request: Request,
    ) -> Result<Arc<Object>, Error> {
        self.verify().await?;
        let written = self.send(request).await.map_err(|error| match before {
            None if is_not_found(&error) && !self.cache.is_served(target.kind) => {
                let cause = "the CRD of that kind is not installed";
                Error::Rejected(target.to_string(), cause.to_owned())
            }
            _ => self.explain(target, error),
        })?;
        self.troubles.end(&target.to_string());
        let written = Object::new(target.kind, written);
        tracing::debug!("wrote {target}");

        let version =
            |object: Option<&Object>| object.map(|object| object.resource_version.clone());
        let before = version(before);
        if before != version(Some(&written)) {
            self.until_cached(target, |now| version(now) != before)
                .await?;
        }
        Ok(Arc::new(written))
    }

    fn explain(&self, target: Target<'_>, error: kube::Error) -> Error {
        let passing = |error| Error::Request(target.to_string(), Box::new(error));
        match error {
            error if is_not_found(&error) || is_conflict(&error) => {
                Error::Changed(target.to_string())
            }
            kube::Error::Api(status) if matches!(status.code, 400 | 403 | 413 | 422) => {
                Error::Rejected(target.to_string(), status.message)
            }
            kube::Error::Api(status) => {
                let cause = format!("the API server keeps answering \"{}\"", status.message);
                self.lasting(target, &cause, passing(kube::Error::Api(status)))
            }
            // With no answer at all, this member goes unseen, and status says that.
            error => passing(error),
        }
    }

    /// `passing`, until the writes of that object have been failing for some time.
    fn lasting(&self, target: Target<'_>, cause: &str, passing: Error) -> Error {
        match self.troubles.note(target.to_string()) >= LASTING {
            true => Error::Failing(target.to_string(), cause.to_owned()),
            false => passing,
        }
    }

    async fn send(&self, request: Request) -> kube::Result<Value> {
        let request = request.map_err(kube::Error::BuildRequest)?;
        let answer: Box<RawValue> = self.client.request(request).await?;
        Ok(json::read(&answer))
    }

    async fn until_cached(
        &self,
        target: Target<'_>,
        holds: impl Fn(Option<&Object>) -> bool,
    ) -> Result<(), Error> {
        let cached = || self.cache.get(target.kind, target.namespace, target.name);
        let seen = self.cache.until(|| holds(cached().as_deref()));
        let seen = tokio::time::timeout(CACHE_DEADLINE, seen).await;
        seen.map_err(|_| Error::NotSeen(target.to_string()))
    }
}

/// Marks an object as ours, for [`Fence::create`]. [`Fence::ensure`] does that itself.
pub fn sign(object: &mut Value, cluster: &ClusterKey, revision: Revision) {
    object["metadata"]["annotations"] = json!({
        labels::OWNER: cluster.name,
        labels::HOME: cluster.namespace,
        labels::REVISION: revision,
    });
}

/// The highest epoch on any object of this cluster. A new group must start above it, or it could
/// never update what an earlier group wrote.
pub async fn highest_epoch(client: &Client, scope: &Scope) -> kube::Result<Epoch> {
    let mut highest = Revision::default();
    for feed @ (kind, namespace) in scope.feeds().iter().filter(|(kind, _)| *kind != Kind::Node) {
        let note = |object: Object| highest = highest.max(object.revision.unwrap_or_default());
        match list(client, feed, note).await {
            // A listed namespace may have been deleted, and our rights with it.
            Err(kube::Error::Api(status)) if status.code == 403 && namespace.is_some() => {}
            // Without its CRD, a kind has no objects.
            Err(error) if !kind.is_absent(&error) => return Err(error),
            _ => {}
        }
    }
    Ok(highest.epoch)
}

type Request = Result<http::Request<Vec<u8>>, request::Error>;

#[derive(Clone, Copy)]
struct Target<'a> {
    kind: Kind,
    namespace: &'a str,
    name: &'a str,
}

impl<'a> Target<'a> {
    fn new(kind: Kind, namespace: &'a str, name: &'a str) -> Self {
        Self {
            kind,
            namespace,
            name,
        }
    }

    fn of(object: &'a Object) -> Self {
        Self::new(object.kind, &object.namespace, &object.name)
    }

    fn requests(self) -> request::Request {
        self.kind.requests(Some(self.namespace))
    }
}

impl std::fmt::Display for Target<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}/{}", self.kind, self.namespace, self.name)
    }
}

fn post() -> PostParams {
    PostParams {
        field_manager: Some(labels::FIELD_MANAGER.to_owned()),
        ..PostParams::default()
    }
}

fn pinned(live: &Object, mut body: Value) -> Value {
    body["metadata"]["resourceVersion"] = json!(live.resource_version);
    body
}

/// Meshes, load balancers and backup tools mark objects that they did not make.
fn keep_what_others_added(live: &Value, wanted: &mut Value) {
    let asked = live["annotations"][labels::ASKED_ANNOTATIONS].as_str();
    let was_ours = |key: &str| asked.is_some_and(|keys| keys.split(", ").any(|it| it == key));
    for part in ["labels", "annotations"] {
        for (key, value) in live[part].as_object().into_iter().flatten() {
            if wanted[part].get(key).is_none() && !was_ours(key) {
                wanted[part][key] = value.clone();
            }
        }
    }
    if let Some(finalizers) = live.get("finalizers") {
        wanted["finalizers"] = finalizers.clone();
    }
}

//! The StretchCluster object itself: our finalizer, the mirror, and the status.

use std::time::Duration;

use jiff::Timestamp;
use kube::Resource;
use serde_json::{Value, json};

use super::{Decision, Projection, problem_of};
use crate::api::{Problem, Reason, Status, StretchCluster, labels};
use crate::cluster::{Kind, fence, spec_as_applied};
use crate::controllers::copy::CopyObject;
use crate::controllers::standing::Standing;
use crate::controllers::succession::leader_too_old_for;
use crate::names::ClusterKey;
use crate::plan::{self, LocalCopy, Record, Stored};
use crate::text::list;

impl Projection<'_> {
    /// Holds an authored copy by our finalizer until its deletion has been committed and released.
    ///
    /// One that goes with its namespace or its CRD is let go at once, and the group never hears
    /// of a deletion. It has only lost an author.
    pub(super) async fn hold(
        &self,
        key: &ClusterKey,
        decision: Option<Decision<'_>>,
    ) -> Result<(), fence::Error> {
        let Some(object) = self.cache.copy(key) else {
            return Ok(());
        };
        let copy = CopyObject::of(&object);
        let mut finalizers = copy.other_finalizers();
        let ours = json!(labels::FINALIZER);

        let metadata = if copy.terminating {
            if !copy.has_finalizer {
                return Ok(());
            } else if decision.is_some_and(|decision| decision.record.releases(self.member)) {
                json!({"finalizers": finalizers})
            } else if copy.is_deletion_requested {
                return Ok(());
            } else if self.fence.is_cascade(&object).await? {
                tracing::warn!("{key} goes with its namespace or CRD; the other members keep it");
                json!({"finalizers": finalizers})
            } else {
                json!({"annotations": {labels::DELETION_REQUESTED: object.uid}})
            }
        } else if copy.is_restored {
            json!({
                "annotations": {labels::LAST_APPLIED: null, labels::DIGEST: null, labels::REVISION: null},
                "managedFields": copy.reclaimed_managers(),
            })
        } else if copy.is_mirror || (copy.has_finalizer && !copy.has_mirror_label) {
            return Ok(());
        } else if copy.has_mirror_label {
            finalizers.push(&ours);
            let mut patch = json!({"metadata": {
                "finalizers": finalizers,
                "labels": {labels::MIRROR: null},
                "annotations": {labels::OWNER: null, labels::REVISION: null, labels::DIGEST: null, labels::COPIED_LABELS: null},
                // While we shared its fields, server-side apply could never remove one.
                "managedFields": copy.other_managers(),
            }});
            let (held, applied) = (&copy.value["spec"], spec_as_applied(&copy.value));
            if *held != applied {
                patch["spec"] = merge_patch(held, applied);
            }
            return self.fence.patch(&object, patch).await.map(drop);
        } else {
            finalizers.push(&ours);
            json!({"finalizers": finalizers})
        };
        self.fence
            .patch(&object, json!({"metadata": metadata}))
            .await
            .map(drop)
    }

    /// Takes our finalizer off a copy whose deletion this member could never pass on.
    pub(super) async fn let_go(&self, key: &ClusterKey) -> Result<(), fence::Error> {
        let Some(object) = self.cache.copy(key) else {
            return Ok(());
        };
        let copy = CopyObject::of(&object);
        if copy.has_finalizer {
            self.fence
                .patch(
                    &object,
                    json!({"metadata": {"finalizers": copy.other_finalizers()}}),
                )
                .await?;
        }
        Ok(())
    }

    /// Gives a member without an authored copy one that holds the spec in force.
    pub(super) async fn mirror(
        &self,
        decision: Decision<'_>,
    ) -> Result<Option<Problem>, fence::Error> {
        let Decision {
            key,
            revision,
            record,
        } = decision;
        let Some(spec) = record.raw_spec() else {
            return Ok(None);
        };
        let digest = spec.digest();
        let annotations =
            json!({labels::OWNER: key.name, labels::REVISION: revision, labels::DIGEST: digest});

        let Some(object) = self.cache.copy(key) else {
            if record.teardown().is_some() || !self.cache.has_namespace(&key.namespace) {
                return Ok(None);
            }
            let mut mirror = json!({ "apiVersion": StretchCluster::api_version(&()),
                "kind": StretchCluster::kind(&()),
                "metadata": {"name": key.name, "labels": {labels::MIRROR: "true"}, "annotations": annotations},
                "spec": spec,
            });
            copy_labels(record, &mut mirror["metadata"]);
            return problem_of(
                self.fence
                    .create(Kind::StretchCluster, key, &key.name, mirror)
                    .await,
            );
        };
        let CopyObject {
            is_mirror: true,
            terminating: false,
            is_restored: false,
            digest: held,
            mut value,
            ..
        } = CopyObject::of(&object)
        else {
            return Ok(None);
        };
        if record.teardown().is_some() {
            return problem_of(self.fence.delete(&object, revision).await);
        }
        let before = value["metadata"].clone();
        copy_labels(record, &mut value["metadata"]);
        if (held == digest && value["metadata"] == before) || object.revision > Some(revision) {
            return Ok(None);
        }
        value["spec"] = spec.to_value();
        value["metadata"]["annotations"][labels::OWNER] = json!(key.name);
        value["metadata"]["annotations"][labels::REVISION] = json!(revision);
        value["metadata"]["annotations"][labels::DIGEST] = json!(digest);
        problem_of(self.fence.replace(&object, value).await)
    }

    fn why_cut_off(&self) -> &'static str {
        match self.status.borrow().is_storage_failing() {
            true => {
                "this member cannot write its raft state, so it takes no part; run `stretchplane status`"
            }
            false => {
                "this member has no leader, so it knows nothing of the others; run `stretchplane status`"
            }
        }
    }

    /// Returns how long a newer status has to wait, if it was held back.
    pub(super) async fn publish(
        &self,
        key: &ClusterKey,
        stored: Option<&Stored>,
        standing: Standing,
        is_caught_up: bool,
    ) -> Result<Option<Duration>, fence::Error> {
        let Some(object) = self.cache.copy(key) else {
            return Ok(None);
        };
        let mut copy = CopyObject::of(&object);
        let before: Status =
            serde_json::from_value(copy.value["status"].take()).unwrap_or_default();
        let local = LocalCopy {
            member: self.member,
            digest: copy.digest,
            is_mirror: copy.is_mirror,
            generation: object.generation.unwrap_or_default(),
            conditions: &before.conditions,
        };
        let now = Timestamp::now();
        let unknown = |reason, message: &str| Some(local.unknown_status(reason, message, now));

        let record = stored.map(Stored::record);
        let status = match (standing, record) {
            _ if self.cache.is_blind_to(&key.namespace) => {
                let message = format!(
                    "the operator in {} does not watch the namespace {}; add it to watchNamespaces, and upgrade the chart",
                    self.member, key.namespace
                );
                unknown(Reason::NotManaged, &message)
            }
            _ if self.status.borrow().is_removed() => {
                unknown(Reason::NotManaged, "this member was removed from the group")
            }
            (Standing::CutOff, _) => unknown(Reason::NoQuorum, self.why_cut_off()),
            (Standing::Starting, _) => None,
            (Standing::Informed, _) if !is_caught_up => None,
            (Standing::Informed, Some(Ok(record))) => {
                match leader_too_old_for(record, &self.status.borrow()) {
                    None => local.status(record, now),
                    Some(leader) => unknown(
                        Reason::OperatorTooOld,
                        &format!(
                            "{leader} leads, and its operator cannot read this StretchCluster; upgrade it"
                        ),
                    ),
                }
            }
            (Standing::Informed, Some(Err(cause))) => unknown(
                Reason::OperatorTooOld,
                &format!("a newer operator wrote this record ({cause}); upgrade this member"),
            ),
            (Standing::Informed, None) if copy.is_mirror => unknown(
                Reason::NotManaged,
                "the group has no record of this mirror; apply the manifest to have it managed again",
            ),
            (Standing::Informed, None) => None,
        };
        let Some(status) = status else {
            return Ok(None);
        };
        let delay = self.pace.delay(key, &before, &status);
        if delay.is_none() {
            self.fence.set_status(&object, &status).await?;
        }

        if let (Standing::Informed, Some(Ok(record)), false) =
            (standing, record, self.cache.is_blind_to(&key.namespace))
        {
            self.events
                .tell(&object, record, before.conditions.is_empty());
        }
        Ok(delay)
    }
}

/// Labels that someone has put on the mirror itself stay.
fn copy_labels(record: &Record, metadata: &mut Value) {
    let Some(wanted) = plan::labels_of_mirrors(record) else {
        return;
    };
    let copied = metadata["annotations"]
        .as_object_mut()
        .and_then(|it| it.remove(labels::COPIED_LABELS));
    if let Some(present) = metadata["labels"].as_object_mut() {
        let copied = copied.as_ref().and_then(Value::as_str).unwrap_or_default();
        present.retain(|key, _| !copied.split(", ").any(|it| it == key));
        present.extend(
            wanted
                .iter()
                .map(|(key, value)| (key.clone(), json!(value))),
        );
    }
    if !wanted.is_empty() {
        metadata["annotations"][labels::COPIED_LABELS] = json!(list(wanted.keys()));
    }
}

/// The JSON merge patch that makes `from` into `to`, which has no field that `from` lacks.
fn merge_patch(from: &Value, to: Value) -> Value {
    let (Value::Object(from), Value::Object(mut to)) = (from, to.clone()) else {
        return to;
    };
    let changes = from.iter().filter_map(|(name, old)| {
        let new = to.remove(name).unwrap_or_default();
        (*old != new).then(|| (name.clone(), merge_patch(old, new)))
    });
    changes.collect()
}

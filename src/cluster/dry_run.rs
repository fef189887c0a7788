//! Asks the API server whether it would take a pod. Each request is a dry run, and stores nothing.
//!
//! Without the right to ask, or without an answer, there is no objection: a dry run only saves
//! learning the same thing by harm.

use k8s_openapi::api::core::v1::{Pod, PodTemplate};
use kube::Client;
use kube::api::{ApiResource, DynamicObject, GetParams, PostParams};
use kube::core::{Request, Resource, Status};
use serde_json::Value;

use super::items;
use crate::api::Quantity;

#[derive(Clone)]
pub struct DryRunner(pub Client);

impl DryRunner {
    /// Why the pod in a PodTemplate is invalid. No quota or policy for pods looks at that kind.
    pub async fn invalidity(&self, template: &Value) -> Option<String> {
        let refusal = self.create::<PodTemplate>(template).await?;
        let cause = refusal.message.split_once("is invalid: ")?.1;
        (refusal.code == 422).then(|| cause.replace("template.", ""))
    }

    /// Why a pod would be refused, once any pod that has its name now is gone.
    pub async fn objection(&self, pod: &Value) -> Option<String> {
        let Status { code, message, .. } = self.create::<Pod>(pod).await?;
        // A name is found to be taken only after all else has passed.
        let is_about_the_pod = matches!(code, 400 | 403 | 422 | 500)
            && !message.contains("cannot create resource")
            && !message.contains("does not support dry run");
        if !is_about_the_pod {
            return None;
        }
        if message.contains("exceeded quota") {
            let name = pod["metadata"]["name"].as_str()?;
            let request = requests::<Pod>(pod).get(name, &GetParams::default()).ok()?;
            let present = self.0.request::<Value>(request).await;
            if present.is_ok_and(|present| fits_in_place_of(&present, &message) == Some(true)) {
                return None;
            }
        }
        Some(message)
    }

    async fn create<K: Resource<DynamicType = ()>>(&self, object: &Value) -> Option<Status> {
        let params = PostParams {
            dry_run: true,
            ..PostParams::default()
        };
        let request = requests::<K>(object).create(&params, object.to_string().into());
        match self.0.request_text(request.ok()?).await {
            Err(kube::Error::Api(status)) => Some(*status),
            _ => None,
        }
    }
}

fn requests<K: Resource<DynamicType = ()>>(object: &Value) -> Request {
    let namespace = object["metadata"]["namespace"].as_str();
    let resource = ApiResource::erase::<K>(&());
    Request::new(DynamicObject::url_path(&resource, namespace))
}

/// A dry run counts against a quota beside the pod that it is to replace. This takes that pod out of
/// `exceeded quota: NAME, requested: pods=1, used: pods=3, limited: pods=3`.
fn fits_in_place_of(present: &Value, message: &str) -> Option<bool> {
    let amounts = |title: &str| {
        let list = message.split_once(title)?.1.split(", ").next()?;
        let pairs = list.split(',').map(|pair| {
            let (resource, amount) = pair.split_once('=')?;
            Some((resource, amount.parse::<Quantity>().ok()?.millis()))
        });
        pairs.collect::<Option<std::collections::BTreeMap<_, _>>>()
    };
    let (used, limited) = (amounts("used: ")?, amounts("limited: ")?);
    let mut requested = amounts("requested: ")?.into_iter();
    Some(requested.all(|(resource, amount)| {
        let used = used.get(resource).copied().unwrap_or_default();
        let others = used.saturating_sub(charge(present, resource));
        (limited.get(resource)).is_some_and(|limit| others.saturating_add(amount) <= *limit)
    }))
}

/// What a pod takes of one resource of a quota, in thousandths.
fn charge(pod: &Value, resource: &str) -> u128 {
    let (kind, name) = match resource.split_once('.') {
        _ if ["pods", "count/pods"].contains(&resource) => return 1000,
        Some((kind @ ("requests" | "limits"), name)) => (kind, name),
        _ => ("requests", resource),
    };
    let sidecars =
        items(&pod["spec"]["initContainers"]).filter(|it| it["restartPolicy"] == "Always");
    let containers = items(&pod["spec"]["containers"]).chain(sidecars);
    let amounts = containers.map(|container| &container["resources"][kind][name]);
    (amounts.chain([&pod["spec"]["overhead"][name]]))
        .filter_map(|amount| amount.as_str()?.parse::<Quantity>().ok())
        .map(|amount| amount.millis())
        .sum()
}

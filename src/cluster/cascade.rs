//! Tells a StretchCluster that someone deleted from one that went with its namespace or its CRD.
//!
//! The API server is asked, because each kind has its own watch, and the news of the StretchCluster
//! can arrive before that of its namespace.

use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{ListParams, ObjectMeta};
use kube::{Api, Client, CustomResourceExt};

use super::Object;
use crate::api::StretchCluster;

pub async fn took(client: &Client, copy: &Object) -> kube::Result<bool> {
    let own = copy.value()["metadata"].take();
    let own: ObjectMeta = serde_json::from_value(own).map_err(kube::Error::SerdeError)?;

    // We may list namespaces, and may not get one.
    let by_name =
        ListParams::default().fields(&format!("metadata.name={}", copy.cluster.namespace));
    let namespaces = Api::<Namespace>::all(client.clone())
        .list_metadata(&by_name)
        .await?;
    if explains(namespaces.items.first().map(|it| &it.metadata), &own) {
        return Ok(true);
    }
    let crds = Api::<CustomResourceDefinition>::all(client.clone());
    let crd = crds.get_metadata_opt(StretchCluster::crd_name()).await?;
    Ok(explains(crd.as_ref().map(|it| &it.metadata), &own))
}

/// Whether what happened to `holder` accounts for the deletion of `copy`.
///
/// These times are whole seconds. A tie counts as a cascade, which deletes nothing elsewhere.
fn explains(holder: Option<&ObjectMeta>, copy: &ObjectMeta) -> bool {
    let Some(holder) = holder else { return true };
    let was_made_again = holder.creation_timestamp > copy.creation_timestamp;
    let went_first =
        holder.deletion_timestamp.is_some() && holder.deletion_timestamp <= copy.deletion_timestamp;
    was_made_again || went_first
}

#[cfg(test)]
mod tests {
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

    use super::*;

    fn life(made: i64, deleted: Option<i64>) -> ObjectMeta {
        let time = |second| Time(jiff::Timestamp::from_second(second).unwrap());
        ObjectMeta {
            creation_timestamp: Some(time(made)),
            deletion_timestamp: deleted.map(time),
            ..ObjectMeta::default()
        }
    }

    #[test]
    fn a_deletion_is_a_request_only_if_the_namespace_outlived_it() {
        let copy = life(10, Some(20));
        for (case, namespace, expected) in [
            ("it stays", Some(life(10, None)), false),
            ("it was deleted afterwards", Some(life(0, Some(21))), false),
            ("in the same second", Some(life(0, Some(20))), true),
            ("it was deleted first", Some(life(0, Some(15))), true),
            ("it was forced away", None, true),
            ("and made again", Some(life(30, None)), true),
        ] {
            assert_eq!(explains(namespace.as_ref(), &copy), expected, "{case}");
        }
    }
}

//! Whether the operator's service account may do all that the operator does.

use std::collections::BTreeSet;

use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec,
};
use kube::api::PostParams;
use kube::{Api, Client};

const AT_ONCE: usize = 8;
const RENDER: &str = "get list watch create update delete";

/// Rules, each of an API group, resources and verbs. A test holds them equal to the chart's.
const IN_OUR_NAMESPACE: &[[&str; 3]] = &[
    [
        "coordination.k8s.io",
        "leases",
        "get list watch create update",
    ],
    [
        "stretchplane.dev",
        "operatorrequests operatorqueries",
        "list watch delete",
    ],
    [
        "stretchplane.dev",
        "operatorrequests/status operatorqueries/status",
        "patch",
    ],
    ["stretchplane.dev", "operatorrequests", "create"],
];
const EVERYWHERE: &[[&str; 3]] = &[
    ["", "namespaces nodes", "list watch"],
    ["apiextensions.k8s.io", "customresourcedefinitions", "get"],
    [
        "stretchplane.dev",
        "stretchclusters",
        "get list watch patch",
    ],
    ["stretchplane.dev", "stretchclusters/status", "update patch"],
];
const WHERE_IT_MANAGES: &[[&str; 3]] = &[
    [
        "stretchplane.dev",
        "stretchclusters nodepools",
        "get list watch create update patch delete",
    ],
    [
        "stretchplane.dev",
        "stretchclusters/status nodepools/status",
        "update patch",
    ],
    ["stretchplane.dev", "nodepools/finalizers", "update"],
    ["", "services endpoints secrets configmaps", RENDER],
    ["apps", "statefulsets", RENDER],
    [
        "policy",
        "poddisruptionbudgets",
        "get list watch create update patch delete",
    ],
    ["discovery.k8s.io", "endpointslices", RENDER],
    ["multicluster.x-k8s.io", "serviceexports", RENDER],
    ["net.gke.io", "serviceexports", RENDER],
    [
        "",
        "pods persistentvolumeclaims",
        "get list watch patch delete",
    ],
    ["", "pods podtemplates persistentvolumeclaims", "create"],
    ["events.k8s.io", "events", "create patch"],
];

#[derive(Clone)]
pub struct Right {
    group: &'static str,
    pub resource: &'static str,
    pub verb: &'static str,
    /// `None` for the whole cluster.
    pub namespace: Option<String>,
}

/// Asks the API server, so that whatever authorizes there has its say.
pub async fn missing(
    client: &Client,
    account: &str,
    watched: &BTreeSet<String>,
) -> kube::Result<Vec<Right>> {
    let managed = watched
        .iter()
        .map(|name| Some(&**name))
        .chain(watched.is_empty().then_some(None));
    let needed = rights(IN_OUR_NAMESPACE, Some(client.default_namespace()))
        .chain(rights(EVERYWHERE, None))
        .chain(managed.flat_map(|namespace| rights(WHERE_IT_MANAGES, namespace)));
    let review = async |right| Ok((!is_allowed(client, account, &right).await?).then_some(right));
    let reviews = futures::stream::iter(needed).map(review).buffered(AT_ONCE);
    let missing: kube::Result<Vec<_>> = reviews.try_collect().await;
    Ok(missing?.into_iter().flatten().collect())
}

fn rights(rules: &'static [[&str; 3]], namespace: Option<&str>) -> impl Iterator<Item = Right> {
    rules.iter().flat_map(move |[group, resources, verbs]| {
        resources.split(' ').flat_map(move |resource| {
            verbs.split(' ').map(move |verb| Right {
                group,
                resource,
                verb,
                namespace: namespace.map(str::to_owned),
            })
        })
    })
}

async fn is_allowed(client: &Client, account: &str, right: &Right) -> kube::Result<bool> {
    let namespace = client.default_namespace();
    let mut path = right.resource.split('/').map(str::to_owned);
    let spec = SubjectAccessReviewSpec {
        user: Some(format!("system:serviceaccount:{namespace}:{account}")),
        groups: Some(vec![
            "system:authenticated".to_owned(),
            "system:serviceaccounts".to_owned(),
            format!("system:serviceaccounts:{namespace}"),
        ]),
        resource_attributes: Some(ResourceAttributes {
            group: Some(right.group.to_owned()),
            resource: path.next(),
            subresource: path.next(),
            verb: Some(right.verb.to_owned()),
            namespace: right.namespace.clone(),
            ..ResourceAttributes::default()
        }),
        ..SubjectAccessReviewSpec::default()
    };
    let review = SubjectAccessReview {
        spec,
        ..SubjectAccessReview::default()
    };
    let api = Api::all(client.clone());
    let answer = api.create(&PostParams::default(), &review).await?;
    Ok(answer.status.is_some_and(|status| status.allowed))
}

//! The oldest and the newest Kubernetes that we support, and what managed ones do differently.

use std::path::PathBuf;

use anyhow::ensure;
use serde_json::{Value, json};

use super::deletion::delete;
use super::{NAMESPACE, manifest, schema, with};
use crate::lab::{self, ApiServer, Lab, Member, Operator, Result, Run, Test, tools};

pub fn tests() -> Vec<Test> {
    lab::tests![
        helm_3_installs_on_kubernetes_1_30_and_the_operator_manages_there,
        helm_4_installs_on_the_default_kubernetes_and_the_operator_manages_there,
        exports_go_to_the_api_group_of_gke_where_there_is_no_other,
        brokers_take_the_ids_that_their_namespace_dictates,
    ]
}

/// Installs the chart, and runs a group of one with no more rights than that gives it.
async fn install(lab: &Lab, cluster: ApiServer, helm: PathBuf, values: &[&str]) -> Result<Member> {
    let mut helm = tools::command(helm, lab.dir());
    helm.env("KUBECONFIG", cluster.kubeconfig());
    helm.args(["install", "stretchplane"]).arg(tools::chart());
    helm.args([
        "--namespace=stretchplane",
        "--create-namespace",
        "--set=member=east",
    ]);
    helm.args(values).run().await?;
    cluster
        .kubectl(&["wait", "--for=condition=Established", "crds", "--all"])
        .await?;
    cluster.create_namespace(NAMESPACE).await?;

    lab.issue_certificates(&["east"]).await?;
    let mut operator = Operator::new(&cluster)?;
    operator.kubeconfig = cluster.operators_kubeconfig()?;
    operator.start().await?;
    let name = cluster.name.to_string();
    Ok(Member {
        name,
        cluster,
        operator,
    })
}

async fn manages(east: &Member) -> Result {
    schema::refuses_bad_manifests(&east.cluster).await?;
    east.cluster.start_controller_manager().await?;
    let mut orders = with(
        manifest("orders", &["east"]),
        "storage",
        json!({"size": "0.5Gi"}),
    );
    orders["spec"]["podTemplate"] = json!({"labels": {"example.com/Team_1": "storage"}});
    east.author(&orders).await?;
    east.has("pods", "orders-east-0", |pod| {
        pod["metadata"]["labels"]["example.com/Team_1"] == "storage"
    })
    .await?;
    east.shows("orders", "Progressing=True/Bootstrapping Stalled=False")
        .await?;

    delete(east, "orders").await?;
    east.lacks("stretchclusters", "orders").await?;
    east.lacks("statefulsets", "orders-east").await
}

async fn helm_3_installs_on_kubernetes_1_30_and_the_operator_manages_there(lab: Lab) -> Result {
    let program = tools::older("kubernetes-1.30", "kube-apiserver")?;
    let cluster = lab.cluster_of("east", program).await?;
    assert_eq!(cluster.minor_version().await?, 30);
    manages(&install(&lab, cluster, tools::older("helm-3", "helm")?, &[]).await?).await
}

async fn helm_4_installs_on_the_default_kubernetes_and_the_operator_manages_there(
    lab: Lab,
) -> Result {
    let cluster = lab.bare_cluster("east").await?;
    manages(&install(&lab, cluster, tools::find("helm")?, &[]).await?).await
}

async fn exports_go_to_the_api_group_of_gke_where_there_is_no_other(lab: Lab) -> Result {
    const EXPORTS: &str = "net.gke.io/v1/serviceexports";
    let cluster = lab.bare_cluster("east").await?;
    let schema = json!({"openAPIV3Schema": {"type": "object"}});
    let crd = json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "serviceexports.net.gke.io"},
        "spec": {
            "group": "net.gke.io",
            "scope": "Namespaced",
            "names": {"kind": "ServiceExport", "plural": "serviceexports"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
        },
    });
    cluster.install_crds(&crd.to_string()).await?;
    lab::eventually("discovery to list the kind", lab::PATIENCE, async || {
        cluster
            .kubectl(&["api-resources", "--api-group=net.gke.io", "-o=name"])
            .await
            .and_then(|kinds| {
                ensure!(kinds.contains("serviceexports"));
                Ok(())
            })
    })
    .await?;
    let east = install(
        &lab,
        cluster,
        tools::find("helm")?,
        &["--set=service.export=true"],
    )
    .await?;
    east.cluster
        .get(EXPORTS, "stretchplane", "stretchplane-east")
        .await?;

    let orders = with(
        manifest("orders", &["east"]),
        "networking",
        json!({"mode": "MCS"}),
    );
    east.author(&orders).await?;
    for service in ["orders", "orders-east-0"] {
        east.has(EXPORTS, service, |_| true).await?;
    }
    east.shows("orders", "Stalled=False").await?;
    delete(&east, "orders").await?;
    east.lacks(EXPORTS, "orders").await
}

async fn brokers_take_the_ids_that_their_namespace_dictates(lab: Lab) -> Result {
    let group = super::group(&lab, &["east"]).await?;
    let east = &group["east"];
    east.cluster.start_controller_manager().await?;
    east.cluster
        .apply(&admit_only_the_range().to_string())
        .await?;
    let outside = json!({
        "metadata": {"generateName": "outside-"},
        "spec": {
            "securityContext": {"runAsUser": 65532, "fsGroup": 65532},
            "containers": [{"name": "a", "image": "a"}],
        },
    });
    lab::eventually("the policy to hold", lab::PATIENCE, async || {
        let refusal = east.cluster.create("pods", NAMESPACE, &outside).await.err();
        ensure!(format!("{refusal:?}").contains("outside the namespace's range"));
        Ok(())
    })
    .await?;

    // OpenShift annotates a namespace only after it has been made.
    east.author(&manifest("orders", &["east"])).await?;
    east.runs("orders").await?;
    let ranges = json!({"metadata": {"annotations": {
        "openshift.io/sa.scc.uid-range": "1000660000/10000",
        "openshift.io/sa.scc.supplemental-groups": "1000770000/10000",
    }}});
    east.cluster
        .patch("namespaces", "", NAMESPACE, &ranges)
        .await?;
    east.has("pods", "orders-east-0", |_| true).await.map(drop)
}

/// What `restricted-v2` asks of a pod's ids, for the API server's own admission to enforce.
fn admit_only_the_range() -> Value {
    let api_version = "admissionregistration.k8s.io/v1";
    let rule = "object.spec.securityContext.runAsUser / 10000 == 100066 \
                && object.spec.securityContext.fsGroup == 1000770000";
    let pods = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]});
    json!({"apiVersion": "v1", "kind": "List", "items": [
        {
            "apiVersion": api_version,
            "kind": "ValidatingAdmissionPolicy",
            "metadata": {"name": "range"},
            "spec": {
                "matchConstraints": {"resourceRules": [pods]},
                "validations": [{"expression": rule, "message": "an id is outside the namespace's range"}],
            },
        },
        {
            "apiVersion": api_version,
            "kind": "ValidatingAdmissionPolicyBinding",
            "metadata": {"name": "range"},
            "spec": {"policyName": "range", "validationActions": ["Deny"]},
        },
    ]})
}

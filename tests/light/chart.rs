//! The chart: what it renders, what it refuses, and what a real API server makes of it.

use std::process::Command;

use anyhow::{Context, ensure};
use http::Method;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinitionSpec;
use serde_json::{Value, json};

use crate::lab::monitoring::{items, object, render};
use crate::lab::{self, Cluster, Lab, Result, Run, Test, documents, tools};

pub fn tests() -> Vec<Test> {
    lab::tests![
        installs_the_crds_and_the_image_of_this_version,
        refuses_a_wrong_value_by_name,
        puts_each_value_where_it_belongs,
        runs_confined_with_few_rights_and_leaves_its_crds_behind,
        is_accepted_with_every_option_on,
        with_watch_namespaces_it_has_no_right_to_secrets_or_pods_elsewhere,
    ]
}

async fn installs_the_crds_and_the_image_of_this_version(lab: Lab) -> Result {
    let objects = render(&lab, json!({})).await?;
    let pod = &object(&objects, "Deployment", "stretchplane")?["spec"]["template"]["spec"];
    let image = format!("localhost/stretchplane:{}", env!("CARGO_PKG_VERSION"));
    assert_eq!(pod["containers"][0]["image"], image);

    let shipped = std::fs::read_to_string(lab::repository().join("chart/files/crds.yaml"))?;
    let current = lab.stretchplane().arg("crds").run().await?;
    ensure!(
        shipped == current,
        "the chart's CRDs are stale; run `make crds`"
    );

    let mut helm = helm(lab.tool("helm")?, "template");
    helm.args(["--set=member=east", "--show-only=templates/crds.yaml"]);
    // Typed, since Helm writes the number 0.0 as 0.
    let specs = |yaml: &str| -> Result<Vec<CustomResourceDefinitionSpec>> {
        let spec = |mut crd: Value| Ok(serde_json::from_value(crd["spec"].take())?);
        documents(yaml)?.into_iter().map(spec).collect()
    };
    ensure!(
        specs(&helm.run().await?)? == specs(&current)?,
        "the template alters the CRDs"
    );
    Ok(())
}

async fn refuses_a_wrong_value_by_name(lab: Lab) -> Result {
    let peer = |name| json!({"name": name, "address": "example.com"});
    for (values, named) in [
        (json!({"member": ""}), "member is missing"),
        (json!({"member": "East"}), "/member"),
        (
            json!({"watchNamespaces": ["data,billing"]}),
            "/watchNamespaces",
        ),
        (json!({"replicas": 3}), "'replicas' not allowed"),
        (
            json!({"monitoring": {"enable": true}}),
            "'enable' not allowed",
        ),
        (
            json!({"peers": [{"name": "east"}]}),
            "missing property 'address'",
        ),
        (
            json!({"peers": [peer("west")]}),
            "east is missing from peers",
        ),
        (
            json!({"peers": [peer("east"), peer("East")]}),
            "names east twice",
        ),
        (json!({"peers": vec![peer("east"); 65]}), "got 65, want 64"),
        (
            json!({"service": {"nodePort": 30443}}),
            "service.type is ClusterIP",
        ),
        (
            json!({"raft": {"electionTimeout": 1}}),
            "/raft/electionTimeout",
        ),
        (json!({"image": {"digest": "latest"}}), "/image/digest"),
        (
            json!({"tls": {"certManager": {"issuerRef": {"kind": "Issuer"}}}}),
            "issuerRef.name is missing",
        ),
    ] {
        let refusal = render(&lab, values).await.err();
        let refusal = refusal.with_context(|| format!("nothing said {named:?}"))?;
        ensure!(
            refusal.to_string().contains(named),
            "{named:?} is not in: {refusal}"
        );
    }
    Ok(())
}

async fn puts_each_value_where_it_belongs(lab: Lab) -> Result {
    let values = every_option();
    let objects = render(&lab, values.clone()).await?;
    for object in &objects {
        assert_eq!(
            object["metadata"]["labels"]["team"], "storage",
            "{}",
            object["kind"]
        );
    }

    let template = &object(&objects, "Deployment", "stretchplane")?["spec"]["template"];
    let (pod, container) = (&template["spec"], &template["spec"]["containers"][0]);
    for key in [
        "affinity",
        "imagePullSecrets",
        "nodeSelector",
        "priorityClassName",
        "tolerations",
        "topologySpreadConstraints",
    ] {
        assert_eq!(pod[key], values[key], "{key}");
    }
    assert_eq!(
        template["metadata"]["annotations"],
        values["podAnnotations"]
    );
    assert_eq!(template["metadata"]["labels"]["tier"], "control");
    assert_eq!(
        container["image"],
        format!("example.com/operator@sha256:{}", "0".repeat(64))
    );
    ensure!(items(&container["env"]).any(|variable| *variable == values["extraEnv"][0]));
    for argument in ["--peer=west=[2001:db8::1]:9443", "--election-timeout=1.5s"] {
        ensure!(
            items(&container["args"]).any(|it| it == argument),
            "{argument} is missing"
        );
    }

    let certificate = &object(&objects, "Certificate", "stretchplane")?["spec"];
    assert_eq!(
        certificate["dnsNames"],
        json!(["east.stretchplane.internal"])
    );
    assert_eq!(certificate["commonName"], certificate["dnsNames"][0]);
    assert_eq!(certificate["secretName"], "issued");
    assert_eq!(pod["volumes"][0]["secret"]["secretName"], "issued");

    object(&objects, "ServiceExport", "stretchplane-east")?;
    for service in ["stretchplane", "stretchplane-east"] {
        let selector = &object(&objects, "Service", service)?["spec"]["selector"];
        assert_eq!(selector["stretchplane.dev/active"], "true", "{service}");
    }
    Ok(())
}

async fn runs_confined_with_few_rights_and_leaves_its_crds_behind(lab: Lab) -> Result {
    let east = lab.bare_cluster("east").await?;
    let restricted = json!({"pod-security.kubernetes.io/enforce": "restricted"});
    let namespace = json!({"metadata": {"name": "stretchplane", "labels": restricted}});
    east.create("namespaces", "", &namespace).await?;
    let notes = install(&east, &json!({"member": "east"})).await?;
    ensure!(
        notes.contains("stretchplane bootstrap"),
        "no word of the missing Secret: {notes}"
    );

    let deployment = east
        .get("deployments", "stretchplane", "stretchplane")
        .await?;
    let mut pod = deployment["spec"]["template"].clone();
    pod["metadata"]["name"] = json!("admitted");
    east.create("pods", "stretchplane", &pod).await?;
    let container = &pod["spec"]["containers"][0];
    assert_eq!(container["securityContext"]["readOnlyRootFilesystem"], true);
    assert_eq!(deployment["spec"]["replicas"], 2);

    // That the rights are enough is shown by the full tier, where the operator runs with them.
    for (namespace, verb, group, resource, allowed) in [
        (
            "stretchplane",
            "update",
            "coordination.k8s.io",
            "leases",
            true,
        ),
        (
            "kube-system",
            "update",
            "coordination.k8s.io",
            "leases",
            false,
        ),
        ("data", "delete", "", "pods", true),
        // RBAC has no right to a dry run alone.
        ("data", "create", "", "pods", true),
        ("data", "update", "", "pods", false),
        ("data", "create", "", "serviceaccounts", false),
        ("", "create", "", "namespaces", false),
        ("", "get", "", "nodes", false),
        ("", "delete", "", "persistentvolumes", false),
        (
            "",
            "create",
            "rbac.authorization.k8s.io",
            "clusterrolebindings",
            false,
        ),
        (
            "",
            "update",
            "apiextensions.k8s.io",
            "customresourcedefinitions",
            false,
        ),
    ] {
        assert_eq!(
            may(&east, namespace, verb, group, resource).await?,
            allowed,
            "{verb} {resource} in {namespace}"
        );
    }

    let crd = async || {
        let name = "stretchclusters.stretchplane.dev";
        east.get("customresourcedefinitions", "", name).await
    };
    let before = crd().await?;
    let uninstall = ["uninstall", "stretchplane", "--namespace=stretchplane"];
    east.tool("helm")?.args(uninstall).run().await?;
    ensure!(east.list("deployments", "", "").await?.is_empty());
    install(&east, &json!({"member": "east"})).await?;
    assert_eq!(crd().await?["metadata"]["uid"], before["metadata"]["uid"]);
    Ok(())
}

async fn with_watch_namespaces_it_has_no_right_to_secrets_or_pods_elsewhere(lab: Lab) -> Result {
    let east = lab.bare_cluster("east").await?;
    for namespace in ["stretchplane", "data"] {
        east.create_namespace(namespace).await?;
    }
    install(
        &east,
        &json!({"member": "east", "watchNamespaces": ["data", "data"]}),
    )
    .await?;
    for (namespace, allowed) in [
        ("data", true),
        ("stretchplane", true),
        ("kube-system", false),
        ("", false),
    ] {
        for (group, resource) in [("", "secrets"), ("", "pods"), ("apps", "statefulsets")] {
            for verb in ["get", "list", "create"] {
                assert_eq!(
                    may(&east, namespace, verb, group, resource).await?,
                    allowed,
                    "{verb} {resource} in {namespace}"
                );
            }
        }
    }
    Ok(())
}

/// Whether the operator's service account may do that.
async fn may(
    cluster: &Cluster,
    namespace: &str,
    verb: &str,
    group: &str,
    resource: &str,
) -> Result<bool> {
    let action =
        json!({"namespace": namespace, "verb": verb, "group": group, "resource": resource});
    let user = "system:serviceaccount:stretchplane:stretchplane";
    let review = json!({"spec": {"user": user, "resourceAttributes": action}});
    let path = "/apis/authorization.k8s.io/v1/subjectaccessreviews";
    Ok(cluster.request(Method::POST, path, Some(&review)).await?["status"]["allowed"] == true)
}

async fn is_accepted_with_every_option_on(lab: Lab) -> Result {
    let schemas = [
        lab::outside_schema("crds/cert-manager.io_certificates.yaml")?,
        lab::outside_schema("crds/multicluster.x-k8s.io_serviceexports.yaml")?,
    ];
    let east = lab.cluster("east").await?;
    for schema in schemas {
        east.install_crds(&std::fs::read_to_string(schema)?).await?;
    }
    let objects =
        json!({"apiVersion": "v1", "kind": "List", "items": render(&lab, every_option()).await?});
    // Unlike Helm, this refuses a field that the API server would drop.
    let mut create = east.tool("kubectl")?;
    create.args([
        "create",
        "--validate=strict",
        "--warnings-as-errors",
        "--filename=-",
    ]);
    create.run_with(&objects.to_string()).await?;
    let service = east.get("services", "stretchplane", "stretchplane").await?;
    assert_eq!(service["spec"]["ports"][0]["nodePort"], 30443);
    Ok(())
}

fn helm(mut helm: Command, verb: &str) -> Command {
    helm.args([verb, "stretchplane"]).arg(tools::chart());
    helm.arg("--namespace=stretchplane");
    helm
}

/// Returns the notes.
async fn install(cluster: &Cluster, values: &Value) -> Result<String> {
    let mut helm = helm(cluster.tool("helm")?, "install");
    helm.arg("--values=-").run_with(&values.to_string()).await
}

fn every_option() -> Value {
    let system_pool = json!({"key": "pool", "operator": "In", "values": ["system"]});
    let terms = json!({"nodeSelectorTerms": [{"matchExpressions": [system_pool]}]});
    json!({
        "member": "east",
        "peers": [
            {"name": "east", "address": "east.example.com"},
            {"name": "west", "address": "[2001:db8::1]:9443"},
        ],
        "image": {"repository": "example.com/operator", "digest": format!("sha256:{}", "0".repeat(64))},
        "imagePullSecrets": [{"name": "registry"}],
        "service": {
            "type": "LoadBalancer",
            "nodePort": 30443,
            "annotations": {"example.com/internal": "true"},
            "loadBalancerClass": "example.com/private",
            "loadBalancerSourceRanges": ["192.0.2.0/24"],
            "export": true,
        },
        "tls": {
            "secretName": "issued",
            "certManager": {"issuerRef": {"kind": "ClusterIssuer", "name": "group"}},
        },
        "raft": {"electionTimeout": "1.5s"},
        "serviceAccount": {"name": "operator", "annotations": {"example.com/role": "operator"}},
        "networkPolicy": {"enabled": true, "raftFrom": [{"ipBlock": {"cidr": "192.0.2.0/24"}}]},
        "nodeSelector": {"kubernetes.io/os": "linux"},
        "tolerations": [{"key": "system", "operator": "Exists"}],
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}},
        "topologySpreadConstraints": [{
            "topologyKey": "rack",
            "maxSkew": 1,
            "whenUnsatisfiable": "DoNotSchedule",
            "labelSelector": {"matchLabels": {"tier": "control"}},
        }],
        "priorityClassName": "system-cluster-critical",
        "commonLabels": {"team": "storage"},
        "podLabels": {"tier": "control"},
        "podAnnotations": {"example.com/note": "kept"},
        "extraEnv": [{"name": "NO_COLOR", "value": "1"}],
    })
}

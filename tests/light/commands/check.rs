//! `check` finds each set-up fault that is planted, and none in a sound group.

use std::fs;
use std::net::SocketAddr;

use anyhow::{Context, ensure};
use futures::future::try_join_all;
use k8s_openapi::ByteString;
use serde_json::{Value, json};

use super::{OURS, THREE, across, etcd, says};
use crate::lab::monitoring::{items, object, render};
use crate::lab::{self, Cluster, Group, Lab, Output, PATIENCE, Result, Run, Test, eventually};

pub fn tests() -> Vec<Test> {
    lab::tests![
        each_fault_planted_in_a_sound_group_is_found,
        an_installation_that_cannot_start_is_diagnosed,
    ]
}

const CLASSES: &str = "storageclasses";
const RBAC: &str = "rbac.authorization.k8s.io/v1";

/// A running group, with all that the chart and an administrator would have added.
struct Installed {
    lab: Lab,
    group: Group,
}

async fn each_fault_planted_in_a_sound_group_is_found(lab: Lab) -> Result {
    let mut group = lab.unstarted_group(THREE).await?;
    let peers = group["east"].operator.peers.clone();
    let east_to_west = group.intercept("east", "west").await?;
    let furnish = group.members.iter().map(async |member| {
        install_chart(&lab, &member.cluster, &peers).await?;
        install_certificate(&lab, &member.cluster, &format!("pki/{}", member.name)).await?;
        let default = json!({"storageclass.kubernetes.io/is-default-class": "true"});
        let class = json!({"metadata": {"name": "disk", "annotations": default}, "provisioner": "example.com/disk"});
        member.cluster.create(CLASSES, "", &class).await
    });
    tokio::try_join!(try_join_all(furnish), group.start())?;
    let installed = Installed { lab, group };

    // The proxy gives east another address for west, which is worth a warning and no more.
    let sound = [
        "warning Peer lists",
        &format!("{} in east", east_to_west.address()),
        "3 members, which survive the loss of 1",
        "No fault found, 1 warning.",
    ];
    installed.finds(0, &sound).await?;

    east_to_west.cut();
    let cut = [
        "FAULT Connections west cannot be reached from east at",
        "west runs, so",
    ];
    let output = installed.finds(1, &cut).await?;
    ensure!(
        output.stdout.matches("cannot be reached").count() == 1,
        "{}",
        output.stdout
    );
    let json = across(
        &installed.lab,
        installed.group.members.iter().map(|it| &*it.cluster),
    )?
    .args(["check", "-o", "json"])
    .attempt()
    .await?;
    let report: Value = serde_json::from_str(&json.stdout)?;
    // The cut may also cost west its leader.
    let faults = items(&report["topics"])
        .flat_map(|it| items(&it["findings"]))
        .filter(|it| it["severity"] == "Fault");
    let connections = items(&report["topics"])
        .find(|it| it["name"] == "Connections")
        .context("a topic is missing")?;
    ensure!(
        json.code == Some(1)
            && report["faults"] == faults.count()
            && connections["findings"][0]["severity"] == "Fault",
        "{report:#}"
    );
    east_to_west.heal();

    installed.wrong_certificates().await?;
    installed.unmet_needs_of_a_stretch_cluster().await?;
    installed.backup_keys_that_differ().await?;
    installed.consent_that_is_lacking().await?;
    installed.differing_crds().await?;
    installed.missing_rights().await
}

impl Installed {
    async fn finds(&self, code: i32, phrases: &[&str]) -> Result<Output> {
        eventually("the finding", PATIENCE, async || {
            let clusters = self.group.members.iter().map(|member| &*member.cluster);
            let output = across(&self.lab, clusters)?.arg("check").attempt().await?;
            says(&output, code, phrases).map(|()| output)
        })
        .await
    }

    async fn wrong_certificates(&self) -> Result {
        let lab = &self.lab;
        for file in ["ca.crt", "ca.key"] {
            fs::create_dir_all(lab.dir().join("brief"))?;
            fs::copy(
                lab.dir().join("pki").join(file),
                lab.dir().join("brief").join(file),
            )?;
        }
        for (folder, lifetime) in [("expired", "1s"), ("foreign", "90d"), ("brief", "3d")] {
            let mut bootstrap = lab.stretchplane();
            bootstrap.args(["bootstrap", "--member=north", "--output-dir", folder]);
            bootstrap.args(["--lifetime", lifetime]).run().await?;
        }
        let secret = "FAULT Certificates in north, the Secret stretchplane/stretchplane-tls:";
        for (folder, code, finding) in [
            (
                "pki/west",
                1,
                format!("{secret} tls.crt has the names [\"west."),
            ),
            (
                "foreign/north",
                1,
                "north is from another CA, and would be refused by east, west".into(),
            ),
            ("expired/north", 1, format!("{secret} tls.crt expired at")),
            (
                "brief/north",
                0,
                "warning Certificates the certificate of north expires in".into(),
            ),
        ] {
            install_certificate(lab, &self.group["north"].cluster, folder).await?;
            let output = self.finds(code, &[&finding]).await?;
            ensure!(
                output.stdout.matches(" Certificates ").count() == 1,
                "{}",
                output.stdout
            );
        }
        Ok(())
    }

    async fn unmet_needs_of_a_stretch_cluster(&self) -> Result {
        let (east, west) = (&self.group["east"].cluster, &self.group["west"].cluster);
        let undefault = json!({"metadata": {"annotations": null}});
        west.patch(CLASSES, "", "disk", &undefault).await?;
        self.finds(
            1,
            &["FAULT Storage west has no default StorageClass; it has disk"],
        )
        .await?;

        east.create_namespace("data").await?;
        let mut manifest = etcd("data", "orders", &["east", "west"]);
        manifest["spec"]["pools"][0]["storage"] = json!({"storageClassName": "fast"});
        east.create("stretchclusters", "data", &manifest).await?;
        let findings = [
            "FAULT Namespaces west lacks the namespace data",
            "Fix: kubectl --context west create namespace data",
            "warning Namespaces north lacks the namespace data",
            "FAULT Storage east lacks the StorageClass fast, named by data/orders",
            "FAULT Storage west has no default StorageClass",
        ];
        self.finds(1, &findings).await.map(drop)
    }

    async fn backup_keys_that_differ(&self) -> Result {
        let (east, north) = (&self.group["east"].cluster, &self.group["north"].cluster);
        let backup = json!({"url": "s3://b/orders", "secretName": "store", "encryptionSecretName": "sealing"});
        let patch = json!({"spec": {"backup": backup}});
        east.patch("stretchclusters", "data", "orders", &patch)
            .await?;
        let missing = "east lacks the Secret data/sealing, so it cannot take the backups";
        self.finds(1, &[missing]).await?;

        north.create_namespace("data").await?;
        let mut file = String::new();
        for cluster in [east, north] {
            file = self.lab.tool("age-keygen")?.run().await? + &file;
            let secret = json!({"metadata": {"name": "sealing"}, "stringData": {"age.key": file}});
            cluster.create("secrets", "data", &secret).await?;
        }
        let differing = "FAULT Backups the Secret data/sealing in east lacks age1";
        let said = self.finds(1, &[differing]).await?.stdout;
        ensure!(
            !said.contains("AGE-SECRET") && !said.contains("in north lacks"),
            "{said}"
        );
        Ok(())
    }

    async fn consent_that_is_lacking(&self) -> Result {
        let (east, west) = (&self.group["east"].cluster, &self.group["west"].cluster);
        west.create_namespace("billing").await?;
        let patch = json!({"spec": {
            "podTemplate": {"serviceAccountName": "deployer"},
            "clients": [{"name": "billing", "namespace": "billing", "admin": true}],
        }});
        east.patch("stretchclusters", "data", "orders", &patch)
            .await?;
        let findings = [
            "FAULT Consent the pods of data/orders in west would get the service account deployer",
            "in east, the client billing of data/orders gets no Secret, as the namespace billing is missing",
            "in west, the client billing of data/orders gets no Secret, as no namespace billing has consented",
        ];
        let said = self.finds(1, &findings).await?.stdout;
        ensure!(!said.contains("orders in east would get"), "{said}");
        Ok(())
    }

    async fn differing_crds(&self) -> Result {
        let (west, name) = (&self.group["west"].cluster, "nodepools.stretchplane.dev");
        let mut crd = west.get("customresourcedefinitions", "", name).await?;
        let mut versions = crd["spec"]["versions"].take();
        versions[0]["schema"]["openAPIV3Schema"]["properties"]["later"] = json!({"type": "string"});
        let newer = json!({"spec": {"versions": versions}});
        west.patch("customresourcedefinitions", "", name, &newer)
            .await?;
        let finding = format!("FAULT CRDs {name} differs between members");
        self.finds(1, &[&finding, "'s in west"]).await.map(drop)
    }

    /// With the sound group's passing, this holds the rights that are asked for to the chart's.
    async fn missing_rights(&self) -> Result {
        let west = &self.group["west"].cluster;
        let mut granted = Vec::new();
        for (plural, namespace) in [("roles", OURS), ("clusterroles", "")] {
            let plural = format!("{RBAC}/{plural}");
            granted.extend(items(&west.get(&plural, namespace, OURS).await?["rules"]).cloned());
            west.delete(&plural, namespace, OURS).await?;
        }
        let finding = "FAULT RBAC in west, the service account stretchplane may not";
        let output = self
            .finds(1, &[finding, " leases ", " statefulsets"])
            .await?;
        let words: Vec<_> = output
            .stdout
            .split([' ', '\n', ';'])
            .filter(|it| !it.is_empty())
            .collect();
        for rule in &granted {
            for (resource, verb) in items(&rule["resources"])
                .flat_map(|it| items(&rule["verbs"]).map(move |verb| (it, verb)))
            {
                let names_it =
                    |pair: &[&str]| resource == pair[1] && pair[0].split(',').any(|it| verb == it);
                ensure!(
                    words.windows(2).any(names_it),
                    "{verb} on {resource} is not checked"
                );
            }
        }
        Ok(())
    }
}

async fn an_installation_that_cannot_start_is_diagnosed(lab: Lab) -> Result {
    let (east, west, other) = tokio::try_join!(
        lab.cluster("east"),
        lab.cluster("west"),
        lab.bare_cluster("other")
    )?;
    let mut peers = Vec::new();
    for name in ["east", "west", "north", "south"] {
        peers.push((name.to_owned(), lab::free_address()?));
    }
    tokio::try_join!(
        install_chart(&lab, &east, &peers),
        install_chart(&lab, &west, &peers[..3])
    )?;
    let mut gone: Value = serde_json::from_str(
        &fs::read_to_string(east.kubeconfig())?.replace("\"east\"", "\"gone\""),
    )?;
    gone["clusters"][0]["cluster"]["server"] = json!(format!("https://{}", lab::free_address()?));
    let gone = lab.write("gone", gone.to_string())?;
    let alias = fs::read_to_string(east.kubeconfig())?.replace("\"east\"", "\"alias\"");
    let alias = lab.write("alias", alias)?;
    let files = [
        east.kubeconfig(),
        west.kubeconfig(),
        other.kubeconfig(),
        &gone,
        &alias,
    ];
    let files = std::env::join_paths(files)?;
    let check = async |arguments: &[&str]| {
        let mut command = lab.stretchplane();
        command
            .env("KUBECONFIG", &files)
            .arg("check")
            .args(arguments)
            .attempt()
            .await
    };

    let (found, named, unknown) = tokio::try_join!(
        check(&[]),
        check(&["--context=other", "--context=gone"]),
        check(&["--context=east", "--context=wset"])
    )?;
    let findings = [
        "unchecked Contexts gone does not answer",
        "that of member north",
        "other (it has no namespace stretchplane), alias (it is the same cluster as east)",
        "FAULT Operators the operator in east does not answer",
        "FAULT Certificates west lacks the Secret stretchplane/stretchplane-tls",
        "FAULT Peer lists peer lists differ: south is missing from the list in west",
        "FAULT Quorum the group has an even number of members (east, north, south, west)",
        "unchecked Connections",
    ];
    says(&found, 1, &findings)?;
    let findings = [
        "FAULT Contexts gone does not answer",
        "FAULT CRDs other lacks stretchclusters.stretchplane.dev, nodepools.",
        "FAULT Operators other has no namespace stretchplane",
    ];
    says(&named, 1, &findings)?;
    says(
        &unknown,
        1,
        &["no context \"wset\"; choose one of east, west"],
    )
}

/// The chart's Deployment and RBAC. Nothing here runs a Deployment.
async fn install_chart(lab: &Lab, cluster: &Cluster, peers: &[(String, SocketAddr)]) -> Result {
    let peers = peers
        .iter()
        .map(|(name, address)| json!({"name": name, "address": address}));
    let values = json!({"member": cluster.name, "peers": Value::from_iter(peers)});
    let objects = render(lab, values).await?;
    let deployment = object(&objects, "Deployment", OURS)?;
    cluster.create("deployments", OURS, deployment).await?;
    for (kind, namespace) in [
        ("Role", OURS),
        ("RoleBinding", OURS),
        ("ClusterRole", ""),
        ("ClusterRoleBinding", ""),
    ] {
        let plural = format!("{RBAC}/{}s", kind.to_lowercase());
        cluster
            .create(&plural, namespace, object(&objects, kind, OURS)?)
            .await?;
    }
    Ok(())
}

async fn install_certificate(lab: &Lab, cluster: &Cluster, folder: &str) -> Result {
    let mut secret = json!({"metadata": {"name": "stretchplane-tls"}});
    for file in ["ca.crt", "tls.crt", "tls.key"] {
        let pem = fs::read(lab.dir().join(folder).join(file)).context(file)?;
        secret["data"][file] = json!(ByteString(pem));
    }
    cluster.delete("secrets", OURS, "stretchplane-tls").await?;
    cluster.create("secrets", OURS, &secret).await.map(drop)
}

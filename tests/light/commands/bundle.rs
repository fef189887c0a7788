//! `bundle` holds what support needs, and no secret, wherever one was put.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, ensure};
use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD, Engine};
use flate2::read::GzDecoder;
use serde_json::{Value, json};

use super::{OURS, create_pod, etcd, kubelet, run, says, stateful_set};
use crate::lab::{self, Cluster, Lab, PATIENCE, Result, Run, Test, eventually, free_address};

pub fn tests() -> Vec<Test> {
    lab::tests![no_planted_secret_is_in_the_archive]
}

/// Every planted secret has this in it. None is under a name that would give it away.
const MARK: &str = "xyzzy";
const PIN: u64 = 80_417_263;

async fn no_planted_secret_is_in_the_archive(lab: Lab) -> Result {
    let group = lab.group(&["east"]).await?;
    let east = &*group["east"].cluster;
    let mut install = east.stretchplane();
    install
        .args(["bootstrap", "--member=east=east", "--output-dir=pki"])
        .run()
        .await?;
    let planted = plant_in_objects(east).await?;
    let generated = generated_secrets(&lab, east).await?;
    plant_in_messages(east, &planted).await?;
    let mut log = format!(
        "serving clients\n{planted}\nlogin with password=xyzzy-only-logged\n{}\n",
        generated.join("\n")
    )
    .into_bytes();
    log.extend(b"not UTF-8: \xff\n");
    kubelet::start(&lab, east, log).await?;

    let admin = fs::read_to_string(east.kubeconfig())?;
    let awkward = admin.replace("\"east\"", "\"arn:aws:eks:cluster/../east\"");
    let mut gone: Value = serde_json::from_str(&admin.replace("\"east\"", "\"gone\""))?;
    gone["clusters"][0]["cluster"]["server"] = json!(format!("https://{}", free_address()?));
    let files = [
        lab.write("awkward", awkward)?,
        lab.write("gone", gone.to_string())?,
    ];
    let mut bundle = lab.stretchplane();
    bundle
        .env("KUBECONFIG", std::env::join_paths(files)?)
        .args(["bundle", "-o", "out.tar.gz"]);
    says(&bundle.attempt().await?, 0, &["Wrote out.tar.gz"])?;

    let path = lab.dir().join("out.tar.gz");
    ensure!(fs::metadata(&path)?.permissions().mode() & 0o777 == 0o600);
    let archive = unpack(&path)?;
    let token = gone["users"][0]["user"]["token"]
        .as_str()
        .context("a token")?;
    let lines = generated.iter().flat_map(|secret| secret.lines());
    let mut forbidden: Vec<_> = lines
        .filter(|it| it.len() > 12)
        .map(str::to_owned)
        .collect();
    forbidden.extend(generated.iter().map(|it| BASE64_STANDARD_NO_PAD.encode(it)));
    forbidden.extend(
        [
            MARK,
            &BASE64_STANDARD.encode("xyzzy-"),
            &PIN.to_string(),
            token,
        ]
        .map(String::from),
    );
    for (name, text) in &archive {
        let leak = text
            .lines()
            .find(|line| forbidden.iter().any(|it| line.contains(it)));
        ensure!(leak.is_none(), "{name} has {leak:?}");
    }

    let member = |file| format!("arn_aws_eks_cluster____east/{file}");
    for (file, needed) in [
        ("README.txt".to_owned(), "- gone: "),
        ("check.txt".to_owned(), "Certificates"),
        (member("status.txt"), "data/orders"),
        (member("status.json"), r#""leader": "east""#),
        (member("metrics.txt"), "operator_multicluster_raft_term"),
        (
            member("objects/stretchclusters.yaml"),
            "snapshot-count: 5000",
        ),
        (
            member("objects/stretchclusters.yaml"),
            "last-applied-configuration",
        ),
        (member("objects/nodepools.yaml"), "auth-token: REDACTED"),
        (member("objects/statefulsets.yaml"), "name: GREETING"),
        (member("objects/configmaps.yaml"), "REDACTED"),
        (member("objects/secrets.yaml"), "tls.key: REDACTED"),
        (member("objects/pods.yaml"), "it died of REDACTED"),
        (member("objects/events.yaml"), "it failed with REDACTED"),
        (
            member("logs/data/orders-east-0/broker.log"),
            "serving clients",
        ),
        (
            member("logs/data/orders-east-0/broker.previous.log"),
            "not UTF-8",
        ),
    ] {
        let text = archive.get(&file);
        let text = text.with_context(|| format!("no {file}; {}", archive["README.txt"]))?;
        ensure!(text.contains(needed), "{file} lacks {needed:?}:\n{text}");
    }
    ensure!(!archive[&member("objects/events.yaml")].contains("bystander"));

    let before = fs::read(&path)?;
    says(&bundle.attempt().await?, 1, &["out.tar.gz exists"])?;
    ensure!(fs::read(&path)? == before);
    let astray = run(east, "bundle -o nowhere/out.tar.gz").await?;
    says(&astray, 1, &["cannot create nowhere/out.tar.gz"])?;
    let mut futile = lab.stretchplane();
    futile.args(["bundle", "--kubeconfig=gone", "-o=none.tar.gz"]);
    says(&futile.attempt().await?, 1, &["no member answers"])?;
    ensure!(!lab.dir().join("none.tar.gz").exists());
    Ok(())
}

/// Has the operator spread them to what it renders. Returns them, as a program might quote them.
async fn plant_in_objects(east: &Cluster) -> Result<String> {
    east.create_namespace("data").await?;
    let theirs = json!({"metadata": {"name": "theirs"}, "stringData": {"a": "xyzzy-referred"}});
    east.create("secrets", "data", &theirs).await?;
    let mut manifest = etcd("data", "orders", &["east"]);
    manifest["metadata"]["annotations"] = json!({"example.com/note": "xyzzy-noted"});
    manifest["spec"]["config"] = json!({
        "auth-token": "jwt,sign-method=xyzzy-setting",
        "snapshot-count": 5000,
        "nested": {"list": ["xyzzy-nested"], "pin": PIN},
    });
    manifest["spec"]["uncheckedConfig"] = json!(["nested"]);
    manifest["spec"]["podTemplate"] = json!({
        "annotations": {"example.com/hook": "xyzzy-annotated"},
        "env": [
            {"name": "GREETING", "value": "xyzzy-\"quoted\""},
            {"name": "DSN", "value": "postgres://me:xyzzy-in-url@db/orders"},
            {"name": "REFERRED", "valueFrom": {"secretKeyRef": {"name": "theirs", "key": "a"}}},
        ],
    });
    east.apply(&manifest.to_string()).await?;

    let mut set = stateful_set(east, "data", "orders-east").await?;
    let sidecar =
        json!({"name": "sidecar", "image": "localhost/sidecar", "args": ["xyzzy-argument"]});
    set["spec"]["template"]["spec"]["initContainers"] = json!([sidecar]);
    create_pod(east, &set).await?;
    for plural in ["nodepools", "configmaps", "statefulsets", "pods"] {
        eventually(&format!("a secret in {plural}"), PATIENCE, async || {
            ensure!(
                json!(east.list(plural, "data", "").await?)
                    .to_string()
                    .contains(MARK)
            );
            Ok(())
        })
        .await?;
    }
    Ok(format!(
        "jwt,sign-method=xyzzy-setting xyzzy-nested {PIN} xyzzy-noted xyzzy-annotated \
         xyzzy-\"quoted\" {} xyzzy-in-url xyzzy-referred {} xyzzy-argument",
        json!("xyzzy-\"quoted\""),
        BASE64_STANDARD.encode("xyzzy-referred"),
    ))
}

/// The member's key, a broker's key, and all that the engine's shared Secret holds.
async fn generated_secrets(lab: &Lab, east: &Cluster) -> Result<Vec<String>> {
    let read = async |name, key| {
        let get = async || east.get("secrets", "data", name).await;
        let secret = eventually(name, PATIENCE, get).await?;
        let bytes = BASE64_STANDARD.decode(secret["data"][key].as_str().context(key)?)?;
        anyhow::Ok(String::from_utf8(bytes)?)
    };
    let shared: Value = serde_json::from_str(&read("orders-shared", "secrets.json").await?)?;
    let mut secrets = vec![
        fs::read_to_string(lab.dir().join("pki/east/tls.key"))?,
        read("orders-east-credentials", "tls.key").await?,
    ];
    for pointer in [
        "/password",
        "/token",
        "/authorities/peers/key",
        "/authorities/clients/key",
    ] {
        let secret = shared.pointer(pointer).and_then(Value::as_str);
        secrets.push(secret.context(pointer)?.to_owned());
    }
    Ok(secrets)
}

/// In Events, in a pod's status, and through that in the StretchCluster's conditions.
async fn plant_in_messages(east: &Cluster, planted: &str) -> Result {
    let container = |name, state| json!([{"name": name, "image": name, "imageID": "", "ready": false, "restartCount": 3, "state": state}]);
    let died = json!({"terminated": {"exitCode": 0, "message": format!("it died of {planted}")}});
    let stuck = json!({"waiting": {"message": planted}});
    let crashing = json!({"status": {
        "conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": planted}],
        "initContainerStatuses": container("sidecar", died),
        "containerStatuses": container("broker", stuck),
    }});
    east.patch("pods", "data", "orders-east-0/status", &crashing)
        .await?;
    for (namespace, pod) in [
        ("data", "orders-east-0"),
        ("data", "bystander"),
        (OURS, "stretchplane-1"),
    ] {
        let event = json!({
            "metadata": {"generateName": "planted-"},
            "involvedObject": {"kind": "Pod", "namespace": namespace, "name": pod},
            "message": format!("it failed with {planted}"),
        });
        east.create("events", namespace, &event).await?;
    }
    eventually("a secret in a condition", PATIENCE, async || {
        let status = east.get("stretchclusters", "data", "orders").await?["status"].to_string();
        ensure!(status.contains(MARK), "{status}");
        Ok(())
    })
    .await
}

fn unpack(path: &Path) -> Result<BTreeMap<String, String>> {
    let mut files = BTreeMap::new();
    for entry in tar::Archive::new(GzDecoder::new(File::open(path)?)).entries()? {
        let entry = entry?;
        let name = entry
            .path()?
            .strip_prefix("stretchplane-bundle")?
            .display()
            .to_string();
        files.insert(name, io::read_to_string(entry)?);
    }
    Ok(files)
}

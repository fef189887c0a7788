//! `stretchplane bootstrap`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use anyhow::{Context, ensure};
use k8s_openapi::ByteString;
use serde_json::{Value, json};

use super::{OURS, refused};
use crate::lab::{self, Lab, Result, Run, Test};

pub fn tests() -> Vec<Test> {
    lab::tests![
        a_second_run_keeps_the_ca_and_adds_or_renews_members,
        contexts_get_their_secret_and_the_printed_command_works,
    ]
}

async fn a_second_run_keeps_the_ca_and_adds_or_renews_members(lab: Lab) -> Result {
    let pki = lab.issue_certificates(&["east", "west"]).await?;
    let read = |file: &str| fs::read_to_string(pki.join(file));
    let all = || ["ca.crt", "ca.key", "west/tls.crt", "east/tls.crt"].map(|f| read(f).ok());
    let before = all();
    let edited = read("east/values.yaml")?.replace("\"\"", "filled.example.com");
    lab.write("pki/east/values.yaml", &edited)?;
    fs::set_permissions(pki.join("east/tls.key"), fs::Permissions::from_mode(0o644))?;

    lab.issue_certificates(&["east", "north"]).await?;
    ensure!(all()[..3] == before[..3] && all()[3] != before[3]);
    ensure!(read("north/ca.crt")? == read("ca.crt")?);
    ensure!(read("east/values.yaml")? == edited);
    let values: Value = serde_saphyr::from_str(&read("north/values.yaml")?)?;
    ensure!(
        values["peers"].as_array().map(Vec::len) == Some(3),
        "{values}"
    );
    for key in ["ca.key", "east/tls.key", "north/tls.key"] {
        let mode = fs::metadata(pki.join(key))?.permissions().mode() & 0o777;
        ensure!(mode == 0o600, "{key} has mode {mode:o}");
    }

    for (member, has_blanks) in [("east", false), ("south", true)] {
        let arguments = ["bootstrap", "--output-dir=pki", "--member", member];
        let said = lab.stretchplane().args(arguments).run().await?;
        assert_eq!(said.contains("fill them in"), has_blanks, "{said}");
    }

    lab.write("broken.yaml", "service: {type: [")?;
    lab.write("prose.yaml", "service LoadBalancer")?;
    for file in ["missing.yaml", "broken.yaml", "prose.yaml"] {
        let (before, arguments) = (
            all(),
            [
                "bootstrap",
                "--output-dir=pki",
                "--member=east",
                "--values",
                file,
            ],
        );
        let output = lab.stretchplane().args(arguments).attempt().await?;
        ensure!(
            output.code == Some(1) && output.stderr.contains(file) && all() == before,
            "{output:?}"
        );
    }

    for lost in ["ca.key", "ca.crt"] {
        fs::remove_file(pki.join(lost))?;
        let before = all();
        let error = lab.issue_certificates(&["east"]).await.err();
        let error = error.context("it went on without its CA")?.to_string();
        ensure!(error.contains(&format!("lacks {lost}")), "{error}");
        ensure!(all() == before);
    }
    Ok(())
}

async fn contexts_get_their_secret_and_the_printed_command_works(lab: Lab) -> Result {
    let (east, west) = (lab.bare_cluster("east").await?, lab.cluster("west").await?);
    let arn = "arn:aws:eks:eu-west-1:1:cluster/prod west";
    west.kubectl(&["config", "rename-context", "west", arn])
        .await?;
    let image = "localhost:5000/stretchplane:1.10";
    let kubeconfigs = std::env::join_paths([east.kubeconfig(), west.kubeconfig()])?;
    let bootstrap = async |directory: &str, members: &[&str]| {
        let mut command = lab.stretchplane();
        command
            .current_dir(lab.dir())
            .env("KUBECONFIG", &kubeconfigs);
        command.args(["bootstrap", "--output-dir", directory]);
        command.args(["--peer", "east=east.example.com, west=[fd00::1]:7000"]);
        command.args(["--image", image]);
        command.arg("--chart").arg(lab::tools::chart());
        command.args(members.iter().flat_map(|member| ["--member", member]));
        command.attempt().await
    };
    let installed = async |cluster: &lab::Cluster| {
        let mut secret = cluster.get("secrets", OURS, "stretchplane-tls").await?;
        anyhow::Ok(secret["data"].take())
    };
    let members = ["east=east", &format!("west={arn}")];

    for is_renewal in [false, true] {
        let output = bootstrap("pki", &members).await?;
        ensure!(output.code == Some(0), "{output:?}");
        assert_eq!(output.stdout.contains("with no restart"), is_renewal);
        for cluster in [&east, &west] {
            for file in ["ca.crt", "tls.crt", "tls.key"] {
                let written = fs::read(lab.dir().join(format!("pki/{}/{file}", cluster.name)))?;
                ensure!(installed(cluster).await?[file] == json!(ByteString(written)));
            }
        }
    }

    let printed = bootstrap("pki", &members).await?.stdout;
    let before = installed(&east).await?;
    refused(
        &bootstrap("fresh", &["east=east"]).await?,
        1,
        "holds another CA",
    )?;
    refused(
        &bootstrap("pki", &["west=east"]).await?,
        1,
        "is member east's",
    )?;
    refused(
        &bootstrap("fresh", &["east=typo"]).await?,
        1,
        "no context \"typo\"",
    )?;
    ensure!(installed(&east).await? == before && !lab.dir().join("fresh").exists());

    let mut lines = printed.lines().map(str::trim);
    let line = lines.rfind(|line| line.starts_with("helm install"));
    let line = line.context("no helm command was printed")?;
    let mut shell = lab::tools::command("/bin/sh", lab.dir());
    shell.current_dir(lab.dir()).env("KUBECONFIG", &kubeconfigs);
    shell.env("HELM", lab::tools::find("helm")?);
    // That cluster has the CRDs already.
    let script = format!("helm() {{ \"$HELM\" \"$@\" --set crds.enabled=false; }}; {line}");
    shell.args(["-c", &script]).run().await?;
    let deployment = west
        .get("deployments", OURS, "stretchplane")
        .await?
        .to_string();
    for argument in [image, "east=east.example.com:9443", "west=[fd00::1]:7000"] {
        ensure!(deployment.contains(argument), "{deployment}");
    }
    Ok(())
}

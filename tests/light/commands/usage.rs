//! What every command shares: help, completions, kubectl's habits, and kubeconfigs.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use anyhow::ensure;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::{run, says};
use crate::lab::{self, Lab, Result, Run, Test, free_address, repository, tools};

pub fn tests() -> Vec<Test> {
    lab::tests![
        every_command_has_an_example_and_is_in_the_manual,
        bash_completes_commands_and_flags,
        it_works_as_a_plugin_with_the_kubeconfigs_that_kubectl_takes,
        a_kubeconfig_may_wrap_its_data_over_lines,
        a_values_file_that_does_not_exist_is_named,
        a_long_wait_says_what_it_is_for,
    ]
}

async fn every_command_has_an_example_and_is_in_the_manual(lab: Lab) -> Result {
    let version = lab.stretchplane().arg("--version").run().await?;
    ensure!(version.trim() == concat!("stretchplane ", env!("CARGO_PKG_VERSION")));
    let manual = fs::read_to_string(repository().join("docs/cli.md"))?;
    let mut commands = vec![String::new()];
    while let Some(command) = commands.pop() {
        let mut help = lab.stretchplane();
        let help = help
            .args(command.split_whitespace())
            .arg("--help")
            .run()
            .await?;
        let below = help.lines().skip_while(|line| *line != "Commands:").skip(1);
        let below = below.map_while(|line| line.split_whitespace().next());
        let below: Vec<_> = below.filter(|name| *name != "help").collect();
        if below.is_empty() {
            let examples = help.split_once("\nExample").unwrap_or_default().1;
            ensure!(
                examples.contains(&format!("stretchplane{command}")),
                "{help}"
            );
            ensure!(
                manual.contains(&format!("`{}", command.trim())),
                "the manual lacks{command}"
            );
        }
        let options = help
            .lines()
            .map(str::trim)
            .filter(|line| line.starts_with('-'));
        for flag in options.filter_map(|line| line.split(' ').find(|it| it.starts_with("--"))) {
            ensure!(manual.contains(flag), "the manual lacks {flag}");
        }
        commands.extend(below.iter().map(|name| format!("{command} {name}")));
    }
    Ok(())
}

async fn bash_completes_commands_and_flags(lab: Lab) -> Result {
    let script = lab
        .stretchplane()
        .args(["completions", "bash"])
        .run()
        .await?;
    for (before, word, completed) in [("broker", "rep", "replace"), ("status", "--wa", "--watch")] {
        let ask = format!(
            "{script}\nCOMP_WORDS=(stretchplane {before} {word}); COMP_CWORD=2\n\
             _stretchplane stretchplane {word} {before}; echo \"${{COMPREPLY[@]}}\"\n"
        );
        assert_eq!(lab.tool("bash")?.run_with(&ask).await?.trim(), completed);
    }
    let unknown = lab
        .stretchplane()
        .args(["completions", "csh"])
        .attempt()
        .await?;
    says(&unknown, 2, &["fish", "zsh"])
}

async fn it_works_as_a_plugin_with_the_kubeconfigs_that_kubectl_takes(lab: Lab) -> Result {
    const CONTEXT: &str = "arn:aws:eks:eu-west-1:1:cluster/east";
    let group = lab.group(&["east"]).await?;
    let east = &group["east"].cluster;
    let admin: Value = serde_json::from_str(&fs::read_to_string(east.kubeconfig())?)?;
    let cluster = &admin["clusters"][0]["cluster"];
    let authority = cluster["certificate-authority-data"]
        .as_str()
        .unwrap_or_default();
    lab.write("kube/ca.crt", BASE64_STANDARD.decode(authority)?)?;

    let version = "client.authentication.k8s.io/v1";
    let credential = json!({"apiVersion": version, "kind": "ExecCredential", "status": admin["users"][0]["user"]});
    let login = format!(
        "#!/bin/sh\necho '{credential}'\n[ \"$1\" = \"$GOOD\" ] || {{ echo 'log in first' >&2; exit 3; }}\n"
    );
    fs::set_permissions(
        lab.write("kube/login", login)?,
        fs::Permissions::from_mode(0o700),
    )?;
    let user = |name: &str| {
        let exec = json!({
            "apiVersion": version, "command": "./login", "args": [name], "interactiveMode": "Never",
            "env": [{"name": "GOOD", "value": "me"}],
        });
        json!({"name": name, "user": {"exec": exec}})
    };
    let context = |name, user| json!({"name": name, "context": {"cluster": "c", "user": user, "namespace": "apps"}});
    // The first file to define a name wins, and paths are relative to the file that holds them.
    let parts = [
        json!({"current-context": "", "users": [user("me"), user("stranger")]}),
        json!({"clusters": [{"name": "c", "cluster": {"server": cluster["server"], "certificate-authority": "ca.crt"}}]}),
        json!({"current-context": CONTEXT, "contexts": [context(CONTEXT, "me"), context("stale", "stranger")]}),
        json!({"current-context": "stale", "contexts": [context(CONTEXT, "stranger")]}),
    ];
    let mut files = vec![lab.dir().join("missing"), lab.write("kube/empty", "")?];
    for (number, mut part) in parts.into_iter().enumerate() {
        (part["apiVersion"], part["kind"]) = (json!("v1"), json!("Config"));
        files.push(lab.write(&format!("kube/{number}"), part.to_string())?);
    }
    symlink(
        tools::stretchplane(),
        lab.dir().join("kubectl-stretchplane"),
    )?;
    let kubectl = async |arguments: &[&str]| {
        let mut kubectl = lab.tool("kubectl")?;
        kubectl
            .env("PATH", lab.dir())
            .env("KUBECONFIG", std::env::join_paths(&files)?);
        kubectl.args(arguments).attempt().await
    };

    says(&kubectl(&["get", "namespace", "default"]).await?, 0, &[])?;
    for arguments in [
        &["stretchplane", "status"][..],
        &["stretchplane", "status", "--context", CONTEXT],
        &[
            "stretchplane",
            "--context",
            CONTEXT,
            "-n=stretchplane",
            "status",
        ],
    ] {
        says(&kubectl(arguments).await?, 0, &["HEALTHY east leads"])?;
    }
    let help = kubectl(&["stretchplane", "status", "--help"]).await?;
    says(&help, 0, &["Usage: kubectl stretchplane status"])?;
    let stale = kubectl(&["stretchplane", "status", "--context=stale"]).await?;
    says(&stale, 1, &["/login failed", "log in first"])?;
    ensure!(!stale.stderr.contains("ExecCredential"), "{stale:?}");
    says(&run(east, "--context east").await?, 2, &["Usage"])
}

async fn a_kubeconfig_may_wrap_its_data_over_lines(lab: Lab) -> Result {
    let group = lab.group(&["east"]).await?;
    let east = &group["east"].cluster;
    let mut config: Value = serde_json::from_slice(&fs::read(east.kubeconfig())?)?;
    let data = &mut config["clusters"][0]["cluster"]["certificate-authority-data"];
    let lines = data.as_str().unwrap_or_default().as_bytes().chunks(76);
    *data = json!(String::from_utf8(Vec::from_iter(lines).join(&b'\n'))?);
    let wrapped = lab.write("wrapped", config.to_string())?;

    let mut kubectl = lab.tool("kubectl")?;
    (kubectl
        .env("KUBECONFIG", &wrapped)
        .args(["get", "namespaces"])
        .run())
    .await?;
    let mut status = lab.stretchplane();
    status.env("KUBECONFIG", &wrapped).arg("status");
    says(&status.attempt().await?, 0, &["east leads"])
}

async fn a_values_file_that_does_not_exist_is_named(lab: Lab) -> Result {
    let mut bootstrap = lab.stretchplane();
    bootstrap.args(["bootstrap", "--member=east", "--output-dir=pki"]);
    bootstrap.arg("--values=nosuch.yaml");
    says(
        &bootstrap.attempt().await?,
        1,
        &["cannot use --values nosuch.yaml"],
    )
}

async fn a_long_wait_says_what_it_is_for(lab: Lab) -> Result {
    let silent = TcpListener::bind(free_address()?).await?;
    let kubeconfig = json!({
        "current-context": "slow",
        "contexts": [{"name": "slow", "context": {"cluster": "slow", "user": "me"}}],
        "clusters": [{"name": "slow", "cluster": {"server": format!("http://{}", silent.local_addr()?)}}],
        "users": [{"name": "me", "user": {}}],
    });
    lab.write("kubeconfig", kubeconfig.to_string())?;
    let mut waiting = Vec::new();
    for (command, what) in [
        ("status", "the API server"),
        ("check", "slow"),
        ("bundle", "slow"),
    ] {
        let mut stretchplane = lab.stretchplane();
        stretchplane.args([command, "--kubeconfig=kubeconfig"]);
        waiting.push((lab.spawn(command, &mut stretchplane)?, what));
    }
    for (process, what) in waiting {
        process.logged(&format!("Waiting for {what}...")).await?;
        process.signal(rustix::process::Signal::INT);
        ensure!(
            process.exited().await?.code() == Some(1),
            "{}",
            process.log()
        );
    }
    let mut left = fs::read_dir(lab.dir())?.flatten();
    ensure!(!left.any(|file| file.path().extension().is_some_and(|it| it == "gz")));
    Ok(())
}

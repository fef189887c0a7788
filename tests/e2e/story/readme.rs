//! A newcomer's way from three bare clusters to a healthy etcd: the README's commands, as written.

use std::os::unix::fs::symlink;

use anyhow::ensure;
use futures::future::try_join_all;

use crate::lab::full::{NODE_PORT, World};
use crate::lab::{Lab, Result, Run, manual, tools};

const README: &str = "../README.md";

pub async fn the_readme_leads_to_a_healthy_stretch_cluster(lab: Lab) -> Result {
    let namespace = format!("unused-{:04x}", rand::random::<u16>());
    let world = lab.bare_world(&namespace).await?;
    try_join_all(world.nodes.iter().map(|node| world.uninstall(node))).await?;
    let server = RequestServer::new(&lab, &world)?;

    let image = format!("localhost/stretchplane, tag: {}", world.images.operator_tag);
    let mut ours = vec![
        ("registry.example.com/stretchplane".to_owned(), image),
        (
            "LoadBalancer".to_owned(),
            format!("NodePort, nodePort: {NODE_PORT}"),
        ),
    ];
    ours.extend(world.nodes.iter().map(|node| {
        let address = format!("{}:{NODE_PORT}", node.address);
        (format!("{}.example.com", node.name), address)
    }));
    let printed = server.follow("stretchplane bootstrap", &ours).await?;
    let lines = printed.lines().map(str::trim);
    let installs = Vec::from_iter(lines.filter(|line| line.starts_with("helm install")));
    assert_eq!(installs.len(), world.nodes.len(), "{printed}");
    server.run(&installs.join("\n")).await?;

    let etcd = "gcr.io/etcd-development/etcd:v3.5.30".to_owned();
    let ours = [(etcd, world.images.etcd.clone())];
    let shown = server.follow("kind: StretchCluster", &ours).await?;
    ensure!(shown.contains("3/3 brokers ready"), "{shown}");
    let checked = server.run("stretchplane check").await?;
    ensure!(checked.ends_with("No fault found.\n"), "{checked}");

    server
        .run("kubectl --context east --namespace data delete stretch/orders")
        .await?;
    for node in &world.nodes {
        node.delete("namespaces", "", "data").await?;
    }
    Ok(())
}

/// A shell with the binary on its `PATH`, the chart beside it, and a context for each cluster.
struct RequestServer<'a> {
    lab: &'a Lab,
    world: &'a World,
}

impl<'a> RequestServer<'a> {
    fn new(lab: &'a Lab, world: &'a World) -> Result<Self> {
        // The other tests go on with this installation, so it shares their CA.
        std::fs::create_dir_all(world.bootstrap_dir())?;
        symlink(world.bootstrap_dir(), lab.dir().join("pki"))?;
        symlink(tools::stretchplane(), lab.dir().join("stretchplane"))?;
        std::fs::create_dir_all(lab.dir().join("target/dist"))?;
        symlink(
            tools::chart(),
            lab.dir().join(concat!(
                "target/dist/stretchplane-",
                env!("CARGO_PKG_VERSION"),
                ".tgz"
            )),
        )?;
        Ok(Self { lab, world })
    }

    /// Runs the block that holds `words`, with our own names in place of its examples.
    async fn follow(&self, words: &str, names: &[(String, String)]) -> Result<String> {
        let mut commands = manual::example(README, "sh", words)?;
        for (example, ours) in names {
            ensure!(commands.contains(example), "{example} is not in {commands}");
            commands = commands.replace(example, ours);
        }
        self.run(&commands).await
    }

    async fn run(&self, commands: &str) -> Result<String> {
        let mut shell = self.lab.tool("sh")?;
        shell.current_dir(self.lab.dir());
        shell.env("KUBECONFIG", self.world.kubeconfigs()?);
        let script = format!("PATH=$PWD:$PATH\n{commands}");
        shell.args(["-euc", &script]).run().await
    }
}

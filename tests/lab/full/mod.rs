//! The full tier: three clusters that run pods, on one machine. It needs root.
//!
//! Booting is dear, so the tests of one process share the clusters and the installed chart. Each
//! has a namespace of its own, and begins by mending what the last one
//! broke. With `STRETCHPLANE_LAB=FOLDER` the clusters outlive the process, and the next one uses
//! them again after rolling out its own build of the operator.

mod chart;
mod disk;
mod distance;
mod etcd;
mod images;
mod node;
mod outage;
mod patroni;
mod postgres;
mod site;
mod small_volume;
mod stretch;
mod timeline;

use std::net::Ipv4Addr;
use std::ops::Index;

use anyhow::{Context, ensure};
use futures::future::try_join_all;
use serde_json::{Value, json};

pub use self::chart::NODE_PORT;
use self::disk::Disk;
pub use self::distance::Distance;
pub use self::etcd::{EtcdClient, Writer, Writes};
pub use self::images::Images;
pub use self::node::{Node, http_address};
pub use self::patroni::{Patroni, PatroniNode};
pub use self::postgres::{
    Application, Commits, Committer, Session, postgres_major, postgres_program,
};
pub use self::site::{Obstacle, Site, enter_network};
pub use self::stretch::Stretch;
pub use self::timeline::{Change, Timeline};
use super::metrics::agreed_leader;
use super::{Cluster, Lab, PATIENCE, Result, Run, S3, eventually};

/// The members' names.
pub const MEMBERS: [&str; 3] = ["east", "west", "north"];
/// Where the chart is installed.
pub const OPERATOR_NAMESPACE: &str = "stretchplane";
/// The test's own address in the lab's network, as in `lab.sh`.
pub const HUB: Ipv4Addr = Ipv4Addr::new(10, 200, 0, 254);
/// Marks the namespaces of tests.
const TEST_LABEL: &str = "stretchplane.dev/lab";

/// Held while the clusters are made ready for a test, since some tests run side by side.
static SETUP: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
/// The namespaces of the tests that are running.
static IN_USE: parking_lot::Mutex<Vec<String>> = parking_lot::Mutex::new(Vec::new());

/// The three clusters. Index it by name: `world["east"]`.
pub struct World {
    /// In the order of [`MEMBERS`].
    pub nodes: Vec<Node>,
    /// This test's namespace, which every member has.
    pub namespace: String,
    /// What its pods can run.
    pub images: Images,
    /// Every change of a StretchCluster's status in that namespace.
    pub timeline: Timeline,
    site: &'static Site,
    lab: Lab,
}

impl Lab {
    /// Three healthy clusters with the chart installed and the group settled.
    pub async fn world(&self) -> Result<World> {
        let namespace = format!("test-{:04x}", rand::random::<u16>());
        let _turn = SETUP.lock().await;
        let world = self.bare_world(&namespace).await?;
        world.bootstrap().await?;
        world.ensure_installed().await?;
        world.settled().await?;
        Ok(world)
    }

    /// Three healthy clusters that have this namespace, and the images.
    pub async fn bare_world(&self, namespace: &str) -> Result<World> {
        self.bare_world_of(&MEMBERS, namespace).await
    }

    /// The same with only the first few of [`MEMBERS`].
    pub async fn bare_world_of(&self, members: &[&str], namespace: &str) -> Result<World> {
        let site = Site::current()?;
        let new = !site.dir().join(MEMBERS[0]).exists();
        let mut nodes = Vec::new();
        for (number, member) in (1..).zip(members) {
            let dir = &site.dir().join(member);
            let disk = Disk {
                dir,
                member,
                number,
            };
            if new {
                disk.write()?;
            }
            nodes.push(Node {
                cluster: Cluster::connect(self, member, dir.join("kubeconfig")).await?,
                site,
                address: disk.address().into(),
            });
        }
        self.keep_evidence(&nodes);
        IN_USE.lock().push(namespace.to_owned());
        let own = namespace.to_owned();
        self.at_end(move |_| IN_USE.lock().retain(|name| *name != own));
        let mend = if new { "create-members" } else { "heal" };
        site.script().arg(mend).run().await?;
        let booted = try_join_all(nodes.iter().map(Node::boot));
        let (images, _) = tokio::try_join!(Images::build(site), booted)?;
        try_join_all(nodes.iter().map(|node| node.import(&images.archives))).await?;
        try_join_all(nodes.iter().map(|node| replace_namespace(node, namespace))).await?;
        site.keep_if_asked()?;
        Ok(World {
            timeline: Timeline::record(self, &nodes, namespace)?,
            nodes,
            namespace: namespace.into(),
            images,
            site,
            lab: self.clone(),
        })
    }

    /// If the test fails, copies each node's logs and objects into its folder.
    fn keep_evidence(&self, nodes: &[Node]) {
        const SCRIPT: &str = r#"
            cp -R "$1/log" "$2" && rm -rf "$2/pods" "$2/containers"
            show() { timeout 10 kubectl --kubeconfig "$config" get --all-namespaces "$@"; }
            config=$1/kubeconfig
            show pods,statefulsets,pvc,services,endpointslices,events -o wide >"$2/objects.txt" &&
                show stretchclusters,nodepools,pods -o yaml >"$2/objects.yaml""#;
        for node in nodes {
            let mut collect = super::tools::command("sh", self.dir());
            collect.args(["-c", SCRIPT, "collect"]).arg(node.dir());
            collect.arg(self.dir().join(&*node.name));
            self.at_end(move |failed| drop(failed.then(|| collect.output())));
        }
    }
}

async fn replace_namespace(node: &Node, name: &str) -> Result {
    for old in node.list("namespaces", "", TEST_LABEL).await? {
        let is_going = !old["metadata"]["deletionTimestamp"].is_null();
        let old = old["metadata"]["name"].as_str().context("it has a name")?;
        let is_in_use = IN_USE
            .lock()
            .iter()
            .any(|live| live != name && old.starts_with(live));
        if !is_going && !is_in_use {
            node.delete("namespaces", "", old).await?;
        }
    }
    let namespace = json!({"metadata": {"name": name, "labels": {TEST_LABEL: "true"}}});
    node.create("namespaces", "", &namespace).await?;
    // Until then no pod is admitted.
    eventually("the namespace's service account", PATIENCE, async || {
        node.get("serviceaccounts", name, "default").await
    })
    .await
    .map(drop)
}

impl World {
    /// Waits until every member has a vote and follows the same leader, and returns that one.
    pub async fn settled(&self) -> Result<&Node> {
        eventually("every member to have a vote", PATIENCE * 2, async || {
            let pages = try_join_all(self.nodes.iter().map(Node::metrics)).await?;
            for (node, page) in self.nodes.iter().zip(&pages) {
                let voters = page.raft("voters")?;
                ensure!(
                    voters == self.nodes.len() as f64,
                    "{} counts {voters} voters",
                    node.name
                );
            }
            Ok(&self.nodes[agreed_leader(&pages)?])
        })
        .await
    }

    /// Waits until these members agree on one of them as the operators' leader.
    pub async fn leader_among<'a>(&self, nodes: &[&'a Node]) -> Result<&'a Node> {
        eventually("a leader", PATIENCE, async || {
            let pages = try_join_all(nodes.iter().map(|node| node.metrics())).await?;
            Ok(nodes[agreed_leader(&pages)?])
        })
        .await
    }

    /// A bucket that every member reaches. Each gets its keys as the Secret `store`.
    pub async fn store(&self) -> Result<S3> {
        let s3 = self.lab.s3(HUB.into()).await?;
        let data = Value::from_iter(s3.secret()?);
        let secret = json!({"metadata": {"name": "store"}, "stringData": data});
        for node in &self.nodes {
            node.create("secrets", &self.namespace, &secret).await?;
        }
        Ok(s3)
    }

    /// One more namespace in every member, which ends with this test's own. Returns its name.
    pub async fn add_namespace(&self, suffix: &str, annotations: Value) -> Result<String> {
        let name = format!("{}-{suffix}", self.namespace);
        let namespace = json!({"metadata": {"name": name, "labels": {TEST_LABEL: "true"}, "annotations": annotations}});
        try_join_all(
            self.nodes
                .iter()
                .map(|node| node.create("namespaces", "", &namespace)),
        )
        .await?;
        Ok(name)
    }

    /// Every member but this one.
    pub fn others(&self, node: &Node) -> Vec<&Node> {
        self.nodes
            .iter()
            .filter(|other| other.name != node.name)
            .collect()
    }

    /// Silently drops the packets that go from one member to another.
    pub async fn cut(&self, from: &Node, to: &Node) -> Result {
        self.site
            .script()
            .args(["cut", &from.name, &to.name])
            .run()
            .await?;
        Ok(())
    }

    /// Cuts a member off from the others, both ways. The test can still reach it.
    pub async fn isolate(&self, node: &Node) -> Result {
        self.site
            .script()
            .args(["isolate", &node.name])
            .run()
            .await?;
        Ok(())
    }

    /// Undoes every cut.
    pub async fn heal(&self) -> Result {
        self.site.script().arg("heal").run().await?;
        Ok(())
    }
}

impl Index<&str> for World {
    type Output = Node;

    fn index(&self, name: &str) -> &Node {
        let node = self.nodes.iter().find(|node| &*node.name == name);
        node.unwrap_or_else(|| panic!("there is no member {name}"))
    }
}

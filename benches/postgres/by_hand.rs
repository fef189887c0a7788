//! The baseline of `pgbench`: the same image and the same synchronous replication, in bare pods behind a plain Service.

use std::process::Command;

use anyhow::{Context, ensure};
use serde_json::json;

use crate::lab::full::{Node, Stretch};
use crate::lab::{PATIENCE, Result, Run, eventually};

const NAME: &str = "by-hand";
const SETTINGS: &str = "listen_addresses = '*'
unix_socket_directories = ''
hba_file = '/files/pg_hba.conf'
ssl = on
ssl_cert_file = '/files/tls.crt'
ssl_key_file = '/files/tls.key'
wal_level = logical
synchronous_standby_names = 'ANY 1 (*)'
";

pub struct ByHand<'a> {
    orders: &'a Stretch<'a>,
    home: &'a Node,
    pub uri: String,
}

impl<'a> ByHand<'a> {
    /// Returns once a commit waits for one of two standbys, each in a member of its own.
    pub async fn start(orders: &'a Stretch<'a>, home: &'a Node) -> Result<Self> {
        let namespace = &orders.world.namespace;
        let identity = rcgen::generate_simple_self_signed([NAME.to_owned()])?;
        let files = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": NAME}, "stringData": {
            "postgresql.conf": SETTINGS,
            "pg_hba.conf": "hostssl all,replication all all trust\n",
            "passwd": "postgres:x:65532:65532::/:/bin/sh\n",
            "tls.crt": identity.cert.pem(),
            "tls.key": identity.signing_key.serialize_pem(),
        }});
        for node in &orders.world.nodes {
            node.create("secrets", namespace, &files).await?;
        }
        let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": NAME},
            "spec": {"selector": {"app": NAME}, "ports": [{"port": 5432}]}});
        home.create("services", namespace, &service).await?;
        let uri_of = |host: &str| format!("postgresql://postgres@{host}/postgres?sslmode=require");
        let by_hand = Self {
            orders,
            home,
            uri: uri_of(&orders.service_address(home, NAME).await?.to_string()),
        };

        by_hand
            .run_server(home, "initdb --username=postgres")
            .await?;
        let primary = eventually("a primary", PATIENCE, async || {
            by_hand.query("select 1").await?;
            let pod = home.get("pods", namespace, NAME).await?;
            Ok(uri_of(
                pod["status"]["podIP"]
                    .as_str()
                    .context("it has no address")?,
            ))
        });
        let copy = format!(
            "pg_basebackup --checkpoint=fast --write-recovery-conf --dbname='{}'",
            primary.await?
        );
        for node in orders.world.others(home) {
            by_hand.run_server(node, &copy).await?;
        }
        eventually("two standbys", PATIENCE * 2, async || {
            let found = by_hand
                .query("select count(*) from pg_stat_replication where sync_state = 'quorum'")
                .await?;
            ensure!(found.trim() == "2", "there are {found}");
            Ok(())
        })
        .await?;
        Ok(by_hand)
    }

    async fn run_server(&self, node: &Node, make_data: &str) -> Result {
        let script = format!(
            "{make_data} --pgdata=/data/db && exec postgres -D /data/db --config-file=/files/postgresql.conf"
        );
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": NAME, "labels": {"app": NAME}}, "spec": {
            "securityContext": {"fsGroup": 65532},
            "terminationGracePeriodSeconds": 0,
            "containers": [{
                "name": "postgres", "image": self.orders.spec["image"], "command": ["/bin/sh", "-c", script],
                "volumeMounts": [
                    {"name": "data", "mountPath": "/data"},
                    {"name": "files", "mountPath": "/files"},
                    {"name": "files", "mountPath": "/etc/passwd", "subPath": "passwd"},
                ],
            }],
            "volumes": [{"name": "data", "emptyDir": {}}, {"name": "files", "secret": {"secretName": NAME, "defaultMode": 0o640}}],
        }});
        node.create("pods", &self.orders.world.namespace, &pod)
            .await
            .map(drop)
    }

    async fn query(&self, query: &str) -> Result<String> {
        self.program("psql")?
            .args(["-XAt", &self.uri, "-c", query])
            .run()
            .await
    }

    pub fn program(&self, name: &str) -> Result<Command> {
        self.home.postgres_client(name)
    }

    pub async fn stop(self) -> Result {
        for node in &self.orders.world.nodes {
            node.delete("pods", &self.orders.world.namespace, NAME)
                .await?;
        }
        Ok(())
    }
}

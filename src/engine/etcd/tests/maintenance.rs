//! Accounts, free space and leadership, on each etcd that `make tools` installs.

use std::path::Path;

use serde_json::json;

use super::Cluster;
use crate::api::{Accounts, Action, Client, EngineKind};
use crate::engine::etcd::proto::Nothing;
use crate::engine::etcd::proto::maintenance_client::MaintenanceClient;
use crate::engine::etcd::{Etcd, client};
use crate::engine::testing::{Bench, assert_waiting, eventually};
use crate::engine::{Adapter, Probe};
use crate::names::{Epoch, Revision};
use crate::pki::{Leaf, Usage};
use crate::plan::Holder;

/// The first is the one on `PATH`.
const FOLDERS: [Option<&str>; 3] = [None, Some("etcd-3.4"), Some("etcd-newer")];

impl Cluster {
    async fn of(folder: Option<&str>, mut bench: Bench) -> Self {
        for index in 0..bench.pool.brokers.len() {
            let Some(folder) = folder else { break };
            let programs = Path::new(env!("CARGO_MANIFEST_DIR"))
                .join("target/tools")
                .join(folder);
            assert!(programs.exists(), "{folder} is missing; run `make tools`");
            std::fs::create_dir_all(bench.path(index, "/")).unwrap();
            std::os::unix::fs::symlink(programs.join("bin"), bench.path(index, "/bin")).unwrap();
        }
        bench
            .template
            .config
            .insert("log-level".to_owned(), json!("warn"));
        Self::found(bench).await
    }

    /// Whether `user` is let do that.
    async fn lets(&self, user: &str, line: &str) -> bool {
        let leaf = Leaf {
            common_name: user.to_owned(),
            names: Vec::new(),
            usage: Usage::Client,
            lifetime: std::time::Duration::from_hours(1),
        };
        let authority = self.bench.secrets.authority_for(Holder::Client).unwrap();
        let issued = crate::credentials::open_authority(&authority)
            .unwrap()
            .issue(&leaf, jiff::Timestamp::now())
            .unwrap();
        let mut flags = Vec::new();
        for (flag, pem) in [("cert", &issued.certificate_pem), ("key", &issued.key_pem)] {
            let path = self.bench.path(0, flag);
            std::fs::write(&path, pem).unwrap();
            flags.push(format!("--{flag}={}", path.display()));
        }
        let words = Vec::from_iter(flags.iter().map(String::as_str).chain(line.split(' ')));
        let output = self.etcdctl(&words).await;
        let is_denied = String::from_utf8_lossy(&output.stderr).contains("permission denied");
        assert!(output.status.success() || is_denied, "{line}: {output:?}");
        output.status.success()
    }

    async fn authorize(&self, accounts: &Accounts) {
        let admin = Etcd.admin(self.bench.reach().link(&self.bench.name(0)));
        assert!(!admin.has_accounts(accounts).await.unwrap());
        let accounts = accounts.clone();
        self.finish(&Action::Authorize {
            accounts: accounts.clone(),
        })
        .await;
        assert!(admin.has_accounts(&accounts).await.unwrap());
    }
}

fn key(index: u64) -> Revision {
    Revision {
        epoch: Epoch(1),
        index,
    }
}

/// `billing` with one grant, and an admin.
fn accounts(billing: Revision, prefix: &str, access: &str) -> Accounts {
    let grants = json!([{"prefix": prefix, "access": access}]);
    let clients = json!([
        {"client": {"name": "billing", "grants": grants}, "key": billing},
        {"client": {"name": "boss", "admin": true}, "key": key(1)},
    ]);
    serde_json::from_value(json!({"clients": clients, "shared": true})).unwrap()
}

#[tokio::test]
async fn each_key_may_do_just_what_its_client_is_granted() {
    let [old, new] = [1, 2].map(|index| Client::user("billing", key(index)));
    let boss = Client::user("boss", key(1));
    for folder in FOLDERS {
        let cluster = Cluster::of(folder, Bench::new(EngineKind::Etcd, true, 1)).await;
        let expect = async |cases: &[(&str, &str, bool)]| {
            for (user, line, is_let) in cases {
                assert_eq!(
                    cluster.lets(user, line).await,
                    *is_let,
                    "{folder:?}: {user}: {line}"
                );
            }
        };
        let join = "member add other --learner --peer-urls=https://127.0.0.1:1";

        cluster
            .authorize(&accounts(key(1), "/b/é", "ReadWrite"))
            .await;
        expect(&[
            (&old, "put /b/é1 x", true),
            (&old, "get /b/ê", false),
            (&old, "get /b/ --prefix", false),
            (&old, join, false),
            (&old, "auth disable", false),
            ("client", "put anything x", true),
            ("client", "user add mine --no-password", false),
            ("stranger", "get /b/é1", false),
            (&boss, "user add by-hand --no-password", true),
            (&boss, "user grant-role by-hand root", true),
        ])
        .await;

        let mut next = accounts(key(2), "/c/", "Read");
        next.shared = false;
        cluster.authorize(&next).await;
        expect(&[
            (&old, "get /c/1", false),
            (&new, "get /c/1", true),
            (&new, "put /c/1 x", false),
            (&new, "get /b/é1", false),
            ("client", "get anything", false),
            ("by-hand", "get anything", true),
        ])
        .await;

        next.shared = true;
        cluster.authorize(&next).await;
        expect(&[("client", "get anything", true), (&boss, join, true)]).await;

        let admin = Etcd.admin(cluster.bench.reach().link(&cluster.bench.name(0)));
        for _ in 0..2 {
            assert!(admin.has_accounts(&next).await.unwrap());
        }
        expect(&[(&boss, &format!("user grant-role {new} root"), true)]).await;
        assert!(!admin.has_accounts(&next).await.unwrap(), "{folder:?}");
    }
}

/// Its applications may have been given passwords, beside the one certificate that they share.
#[tokio::test]
async fn the_shared_certificate_gains_nothing_where_a_person_has_turned_authentication_on() {
    let cluster = Cluster::founded(true, 1).await;
    cluster.must(&["user", "add", "root:secret"]).await;
    cluster.must(&["auth", "enable"]).await;
    cluster.authorize(&accounts(key(1), "/b/", "Read")).await;
    assert!(!cluster.lets("client", "get /b/1").await);
    assert!(cluster.lets("root", "--user=root:secret get /b/1").await);
}

#[tokio::test]
async fn a_full_leader_is_freed_once_it_has_handed_over_and_sends_no_snapshot() {
    let mut bench = Bench::new(EngineKind::Etcd, true, 3);
    bench
        .template
        .config
        .insert("quota-backend-bytes".to_owned(), json!("12Mi"));
    let cluster = Cluster::of(Some("etcd-newer"), bench).await;
    let value = "x".repeat(120_000);
    while cluster
        .etcdctl(&["put", "big", &value])
        .await
        .status
        .success()
    {}
    let is_full = |probe: &Probe| probe.view.database.is_some_and(|it| it.is_full);
    let leader = cluster.leader().await;
    let full = cluster.until("an alarm", leader, is_full).await;
    let (broker, id) = (cluster.bench.name(leader), full.view.id);

    let compact = Action::Compact {
        revision: full.revision.unwrap(),
    };
    cluster.finish(&compact).await;
    cluster.finish(&compact).await;

    let reader = client::Client::new(cluster.bench.reach().link(&broker));
    let unread = MaintenanceClient::new(reader.channel())
        .snapshot(Nothing {})
        .await
        .unwrap();
    let defragment = Action::Defragment {
        broker: broker.clone(),
        id: id.clone(),
    };
    assert_waiting(cluster.bench.attempt(&defragment).await, "a snapshot");
    drop(unread);
    cluster.finish(&defragment).await;
    let view = cluster.healthy(leader).await.view;
    assert!(
        view.leader != Some(id.clone()) && view.database.unwrap().bytes == 1 << 20,
        "{view:?}"
    );

    cluster.finish(&Action::Disarm {}).await;
    eventually("the alarm to end", async || {
        match cluster.probe(leader).await {
            Ok(probe) if probe.view.alarms.is_empty() => Ok(()),
            other => Err(other),
        }
    })
    .await;
    cluster.finish(&Action::Lead { broker, id }).await;
    assert_eq!(cluster.leader().await, leader);
}

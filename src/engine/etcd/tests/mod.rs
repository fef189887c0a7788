//! Real etcd processes, started from the files that we render.

mod maintenance;

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::process::Output;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::Child;

use super::{Etcd, WORKLOAD};
use crate::api::{Action, EngineKind, Permit};
use crate::credentials::credential;
use crate::engine::testing::{
    Bench, FixedFence, PATIENCE, assert_refused, assert_waiting, eventually,
};
use crate::engine::version::Version;
use crate::engine::{Adapter, CREDENTIALS_DIRECTORY, Error, Halt, Probe, Reach};
use crate::names::BrokerId;
use crate::pki::{self, KeyAndCertificate, Trust};
use crate::plan::Exit;

/// How much of a container's log the kubelet keeps as its termination message.
const KEPT_BYTES: usize = 2048;

struct Cluster {
    /// Dropped before the folder that they write to.
    processes: BTreeMap<usize, Child>,
    bench: Bench,
}

impl Cluster {
    async fn founded(tls: bool, size: usize) -> Self {
        Self::found(Bench::new(EngineKind::Etcd, tls, size)).await
    }

    async fn found(bench: Bench) -> Self {
        let size = bench.pool.brokers.len();
        let mut cluster = Self {
            processes: BTreeMap::new(),
            bench,
        };
        (0..size).for_each(|index| cluster.start(index));
        for index in 0..size {
            cluster.healthy(index).await;
            cluster.bench.pool.brokers[index].permit = None;
        }
        cluster
    }

    fn start(&mut self, index: usize) {
        self.bench.mount(index);
        let log = File::create(self.bench.path(index, "log")).unwrap();
        let mut command = self.bench.command(index, WORKLOAD.command);
        let child = command.stdout(log.try_clone().unwrap()).stderr(log).spawn();
        let child = child.expect("etcd is not on PATH; run `make tools`");
        self.processes.insert(index, child);
    }

    async fn kill(&mut self, index: usize) {
        self.processes.remove(&index).unwrap().kill().await.unwrap();
    }

    fn signal(&self, index: usize, signal: Signal) {
        let id = self.processes[&index].id().unwrap().try_into().unwrap();
        kill_process(Pid::from_raw(id).unwrap(), signal).unwrap();
    }

    /// Starts a broker on an empty directory, and reads its end as the reporter would.
    async fn start_wiped(&mut self, index: usize, permit: Option<Permit>) -> Option<Exit> {
        let broker = &mut self.bench.pool.brokers[index];
        (broker.permit, broker.incarnation) =
            (permit, format!("{permit:?}").replace(['(', ')'], ""));
        let (message, code) = self.start_in_vain(index).await;
        Etcd.exit(&message, code)
    }

    /// The termination message and exit code of a broker that does not get to run.
    async fn start_in_vain(&mut self, index: usize) -> (String, i32) {
        self.start(index);
        let mut child = self.processes.remove(&index).unwrap();
        let status = tokio::time::timeout(PATIENCE, child.wait()).await;
        let code = status.expect("it should not run").unwrap().code().unwrap();
        let log = std::fs::read(self.bench.path(index, "log")).unwrap();
        let message = String::from_utf8_lossy(&log[log.len().saturating_sub(KEPT_BYTES)..]);
        println!("exit {code}: {message}");
        (message.into_owned(), code)
    }

    async fn probe(&self, index: usize) -> Result<Probe, Error> {
        let admin = Etcd.admin(self.bench.reach().link(&self.bench.name(index)));
        admin.probe(Duration::from_secs(2)).await
    }

    async fn until(&self, what: &str, index: usize, holds: impl Fn(&Probe) -> bool) -> Probe {
        eventually(what, async || match self.probe(index).await {
            Ok(probe) if holds(&probe) => Ok(probe),
            other => Err(other),
        })
        .await
    }

    async fn healthy(&self, index: usize) -> Probe {
        let is_healthy = |probe: &Probe| probe.view.healthy;
        self.until("a healthy broker", index, is_healthy).await
    }

    async fn leader(&self) -> usize {
        eventually("a leader", async || {
            for index in self.processes.keys() {
                let view = self.probe(*index).await.map(|probe| probe.view);
                if view.is_ok_and(|view| view.healthy && view.leader == Some(view.id)) {
                    return Ok(*index);
                }
            }
            Err("none leads")
        })
        .await
    }

    async fn finish(&self, action: &Action) -> Option<BrokerId> {
        let what = format!("{action:?}");
        eventually(&what, async || self.bench.attempt(action).await).await
    }

    /// With the certificate of the first broker, whose common name is no user's.
    async fn etcdctl(&self, words: &[&str]) -> Output {
        let endpoint = Etcd.endpoint(&self.bench.site, &self.bench.name(0));
        let mut command = self
            .bench
            .command(0, &["etcdctl", "--endpoints", &endpoint]);
        if self.bench.site.shape.tls {
            command.current_dir(self.bench.path(0, CREDENTIALS_DIRECTORY));
            command.args(["--cacert=ca.crt", "--cert=tls.crt", "--key=tls.key"]);
        }
        command.args(words).output().await.unwrap()
    }

    async fn must(&self, words: &[&str]) -> String {
        let output = self.etcdctl(words).await;
        assert!(output.status.success(), "{words:?}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        for index in self.processes.keys().filter(|_| std::thread::panicking()) {
            let log = std::fs::read_to_string(self.bench.path(*index, "log"));
            println!("The log of broker {index}:\n{}", log.unwrap_or_default());
        }
    }
}

#[tokio::test]
async fn grows_through_a_learner_and_shrinks_by_its_leader() {
    let mut cluster = Cluster::founded(true, 1).await;
    cluster.must(&["put", "order", "17"]).await;
    let first = cluster.healthy(0).await.view;
    let remove = Action::Remove {
        broker: cluster.bench.name(0),
        id: first.id.clone(),
    };
    assert_refused(cluster.bench.attempt(&remove).await, "only voter");

    let broker = cluster.bench.add_broker(Permit::Join);
    let add = Action::Add {
        broker: broker.clone(),
    };
    let stale = cluster.bench.attempt_with(&add, &FixedFence(false)).await;
    assert!(matches!(stale, Err(Halt::NotAsked(_))), "{stale:?}");
    assert_eq!(cluster.healthy(0).await.membership.unwrap().len(), 1);

    let id = cluster.finish(&add).await.unwrap();
    assert_eq!(cluster.finish(&add).await.as_ref(), Some(&id), "done twice");
    let membership = cluster.healthy(0).await.membership.unwrap();
    let added = membership.iter().find(|one| one.id == id).unwrap();
    assert_eq!(
        (added.broker.as_ref(), added.started),
        (Some(&broker), false)
    );
    let promote = Action::Promote {
        broker,
        id: id.clone(),
    };
    assert_waiting(cluster.bench.attempt(&promote).await, "healthy learner");

    cluster.start(1);
    let learner = cluster.healthy(1).await;
    assert!(learner.view.is_learner && learner.membership.is_none());
    assert_eq!(
        (&learner.view.id, &learner.view.cluster_id),
        (&id, &first.cluster_id)
    );
    assert_waiting(cluster.bench.attempt(&add).await, "has run before");
    cluster.finish(&promote).await;
    cluster.finish(&promote).await;
    let is_voter = |probe: &Probe| probe.membership.is_some();
    cluster.until("a voter", 1, is_voter).await;

    cluster.finish(&remove).await;
    cluster.finish(&remove).await;
    let left = cluster.healthy(1).await;
    assert_eq!(left.membership.unwrap().len(), 1);
    assert_eq!(left.view.leader, Some(id));
    cluster.bench.pool.brokers.remove(0);
    assert_eq!(cluster.must(&["get", "order"]).await, "order\n17\n");
}

#[tokio::test]
async fn a_quick_probe_finds_a_new_leader_and_a_lost_quorum() {
    let cluster = Cluster::founded(true, 3).await;
    let admin = Etcd.admin(cluster.bench.reach().link(&cluster.bench.name(0)));
    assert!(!admin.is_unchanged(PATIENCE).await, "it was never probed");
    let at_rest = async || {
        eventually("a broker that stays as it was", async || {
            let probe = admin.probe(PATIENCE).await;
            admin
                .is_unchanged(PATIENCE)
                .await
                .then_some(())
                .ok_or(probe)
        })
        .await;
    };

    at_rest().await;
    let successor = if cluster.leader().await == 1 { 2 } else { 1 };
    let lead = Action::Lead {
        broker: cluster.bench.name(successor),
        id: cluster.healthy(successor).await.view.id,
    };
    cluster.finish(&lead).await;
    assert!(!admin.is_unchanged(PATIENCE).await, "the leader is new");

    at_rest().await;
    for other in [1, 2] {
        cluster.signal(other, Signal::STOP);
    }
    assert!(!admin.is_unchanged(Duration::from_millis(300)).await);
}

#[tokio::test]
async fn lets_a_voter_go_only_while_the_others_answer_and_never_as_the_leader() {
    let cluster = Cluster::founded(false, 3).await;
    let leader = cluster.leader().await;
    let [frozen, other] = [1, 2].map(|step| (leader + step) % 3);
    let remove_other = Action::Remove {
        broker: cluster.bench.name(other),
        id: cluster.healthy(other).await.view.id,
    };

    cluster.signal(frozen, Signal::STOP);
    let (restart_other, bench) = (cluster.bench.restart(other), &cluster.bench);
    let (restart, removal) =
        tokio::join!(bench.attempt(&restart_other), bench.attempt(&remove_other));
    assert_waiting(restart, &bench.name(frozen));
    assert_waiting(removal, &bench.name(frozen));
    assert!(matches!(cluster.probe(frozen).await, Err(Error::Silent)));

    cluster.signal(other, Signal::STOP);
    let alone = cluster.probe(leader).await.unwrap();
    assert!(
        !alone.view.healthy && alone.membership.is_none(),
        "{alone:?}"
    );

    cluster.signal(frozen, Signal::CONT);
    cluster.signal(other, Signal::CONT);
    for index in 0..3 {
        cluster.healthy(index).await;
    }
    let leader = cluster.leader().await;
    cluster.finish(&bench.restart(leader)).await;
    let view = cluster.probe(leader).await.unwrap().view;
    assert_ne!(view.leader, Some(view.id));
}

#[tokio::test]
async fn a_restart_lets_a_transferee_lead_and_does_not_wait_for_one() {
    let mut cluster = Cluster::founded(false, 3).await;
    let leader = cluster.leader().await;
    let [restarted, transferee] = [1, 2].map(|step| (leader + step) % 3);
    let restart = cluster.bench.restart(restarted);

    cluster.bench.pool.transferees = vec!["absent".to_owned()];
    cluster.finish(&restart).await;

    cluster
        .bench
        .pool
        .transferees
        .push(cluster.bench.name(transferee));
    eventually("the transferee to lead", async || {
        cluster.finish(&restart).await;
        let leader = cluster.leader().await;
        (leader == transferee).then_some(()).ok_or(leader)
    })
    .await;
}

#[tokio::test]
async fn a_silent_broker_is_mended_unless_the_quorum_shows_that_it_votes() {
    let mut cluster = Cluster::founded(false, 3).await;
    eventually("two voters to spare the third", async || {
        cluster.bench.attempt_to_mend(0).await
    })
    .await;

    cluster.kill(2).await;
    eventually("the quorum to need it", async || {
        match cluster.bench.attempt_to_mend(0).await {
            Err(Halt::Waiting(why)) if why.contains("the quorum needs") => Ok(()),
            other => Err(other),
        }
    })
    .await;

    cluster.kill(0).await;
    cluster.bench.attempt_to_mend(0).await.unwrap();
}

#[tokio::test]
async fn a_broker_returns_on_its_data_and_never_without_it() {
    // Only the leader that saw a broker's log can find it gone, so no stall may depose it.
    let mut bench = Bench::new(EngineKind::Etcd, true, 3);
    bench.template.config = [("election-timeout".to_owned(), json!(5000))].into();
    let mut cluster = Cluster::found(bench).await;
    let follower = (cluster.leader().await + 1) % 3;
    let admin = Etcd.admin(cluster.bench.reach().link(&cluster.bench.name(follower)));
    let before = admin.probe(PATIENCE).await.unwrap().view;

    cluster.kill(follower).await;
    assert!(admin.probe(PATIENCE).await.is_err());
    cluster.start(follower);
    cluster.healthy(follower).await;
    let after = admin.probe(PATIENCE).await.unwrap().view;
    assert_eq!(after.id, before.id, "with no permit, on the same client");

    cluster.kill(follower).await;
    for (permit, exit) in [
        (None, Exit::NoData),
        (Some(Permit::Found), Exit::IdentitySpent),
        (Some(Permit::Join), Exit::IdentitySpent),
    ] {
        let ended = cluster.start_wiped(follower, permit).await;
        assert_eq!(ended, Some(exit), "{permit:?}");
    }
}

#[tokio::test]
async fn each_port_takes_only_its_own_kind_of_certificate() {
    let cluster = Cluster::founded(true, 1).await;
    let bench = &cluster.bench;
    let answers = async |port, trusted: credential::Keys, presented: Option<credential::Keys>| {
        let trust = Trust::from_pem(&bench.credential(0, trusted.authority)).unwrap();
        let identity = presented.map(|keys| {
            let [chain, key] = [keys.certificate, keys.key].map(|it| bench.credential(0, it));
            KeyAndCertificate::from_pem(&chain, &key).unwrap()
        });
        let config = pki::client_config(&trust, identity.as_ref()).unwrap();
        let connector = tokio_rustls::TlsConnector::from(std::sync::Arc::new(config));
        let socket = tokio::net::TcpStream::connect((bench.name(0), port)).await;
        let exchange = async {
            let name = bench.name(0).try_into().unwrap();
            let mut stream = connector.connect(name, socket.unwrap()).await?;
            stream.write_all(b"GET /version HTTP/1.0\r\n\r\n").await?;
            stream.read_u8().await
        };
        exchange.await.is_ok()
    };
    let (peer, client) = (credential::PEER, credential::CLIENT_FACING);

    // This comes from 127.0.0.1, which the certificate does not name, as it would through a mesh.
    assert!(answers(super::PEER_PORT, peer, Some(peer)).await);
    assert!(!answers(super::PEER_PORT, peer, Some(client)).await);
    assert!(!answers(super::PEER_PORT, peer, None).await);
    assert!(answers(WORKLOAD.client_port, client, Some(client)).await);
    assert!(!answers(WORKLOAD.client_port, client, Some(peer)).await);
    assert!(!answers(WORKLOAD.client_port, client, None).await);

    let other_engine = crate::credentials::fresh_secrets(bench.site.shape).unwrap();
    let reach = Reach::new(bench.site.clone(), &other_engine).unwrap();
    let probe = Etcd.admin(reach.link(&bench.name(0))).probe(PATIENCE).await;
    assert!(matches!(probe, Err(Error::Unreachable(_))), "{probe:?}");
}

#[tokio::test]
async fn stays_manageable_once_a_user_turns_on_authentication() {
    for tls in [true, false] {
        let mut cluster = Cluster::founded(tls, 1).await;
        let version = cluster.healthy(0).await.view.version;
        cluster.must(&["user", "add", "root:secret"]).await;
        cluster.must(&["auth", "enable"]).await;
        assert!(!cluster.etcdctl(&["get", "order"]).await.status.success());
        let version = Version::parse(&version).unwrap();
        match cluster.probe(0).await {
            Err(Error::Denied(words)) if !tls => assert!(words.contains("without TLS")),
            // Later versions ask who it is even for a status.
            _ => {
                assert!(tls || version < Version::new(3, 5, 30), "{version}");
                cluster.healthy(0).await;
            }
        }
        if tls {
            let broker = cluster.bench.add_broker(Permit::Join);
            assert!(cluster.finish(&Action::Add { broker }).await.is_some());
        }
    }
}

#[tokio::test]
async fn takes_settings_of_any_type_and_names_the_alarm_of_a_full_quota() {
    let mut bench = Bench::new(EngineKind::Etcd, false, 1);
    let config = json!({
        "Quota-Backend-Bytes": 1e5,
        "enable-pprof": true,
        "auto-compaction-retention": "7d",
        "experimental-watch-progress-notify-interval": "5s",
        "max-request-bytes": "2Mi",
        "max-txn-ops": "256",
        "cipher-suites": "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256",
    });
    bench.template.config = serde_json::from_value(config).unwrap();
    let cluster = Cluster::found(bench).await;
    let log = std::fs::read_to_string(cluster.bench.path(0, "log")).unwrap();
    for setting in [
        r#""auto-compaction-mode":"periodic""#,
        r#""auto-compaction-retention":"168h0m0s""#,
        r#""pre-vote":true"#,
        "pprof is enabled",
    ] {
        assert!(log.contains(setting), "no {setting} in {log}");
    }

    let put = cluster.etcdctl(&["put", "a", &"x".repeat(100_000)]).await;
    assert!(!put.status.success());
    let has_alarm = |probe: &Probe| !probe.view.alarms.is_empty();
    let view = cluster.until("an alarm", 0, has_alarm).await.view;
    assert_eq!(view.alarms, ["NOSPACE"]);
    assert!(view.healthy, "the remedy may be a restart");
}

#[tokio::test]
async fn a_damaged_database_or_log_is_told_from_an_empty_volume() {
    for (file, damaged) in [
        ("snap/db", 0..8192),
        ("snap/db", 8192..20480),
        ("wal/0000000000000000-0000000000000000.wal", 100..120),
    ] {
        let mut cluster = Cluster::founded(false, 1).await;
        cluster.signal(0, Signal::TERM);
        cluster.processes.remove(&0).unwrap().wait().await.unwrap();
        let path = cluster.bench.path(0, &format!("/data/first/member/{file}"));
        let file = File::options().write(true).open(path).unwrap();
        let noise = vec![0x55; damaged.len()];
        file.write_all_at(&noise, damaged.start as u64).unwrap();

        let (message, code) = cluster.start_in_vain(0).await;
        assert!(Etcd.has_damaged_data(&message));
        assert_eq!(Etcd.exit(&message, code), None);
    }
}

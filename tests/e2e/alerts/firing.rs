//! `make alerts`: each alert is silent, and then fires under its real fault.
//!
//! The rules are the chart's, with their windows shortened. No threshold is changed.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::pin::pin;

use anyhow::{Context, ensure};
use futures::future::{Either, select};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::watch::{Watch, text};
use super::{meddle, signal_replicas};
use crate::lab::full::{HUB, MEMBERS, OPERATOR_NAMESPACE, Stretch};
use crate::lab::monitoring::{rule_file, rules};
use crate::lab::{self, Lab, PATIENCE, Result, Run, S3, Test, eventually, manual};

/// `docs/monitoring.md` says why.
const CANNOT_BE_MADE: [&str; 2] = ["OperatorRaftMessagesDropped", "OperatorReconcileStalled"];

pub fn tests() -> Vec<Test> {
    lab::tests![every_alert_fires_under_its_fault]
}

async fn every_alert_fires_under_its_fault(lab: Lab) -> Result {
    let world = lab.world().await?;
    let (s3, mut orders) = (world.store().await?, world.etcd("orders"));
    orders.spec["backup"] = s3.at("orders");
    orders.spec["backup"]["schedule"] = json!("* * * * *");
    orders.spec["backup"]["verifySchedule"] = json!("* * * * *");
    orders.spec["config"] = json!({"quota-backend-bytes": "16Mi"});
    orders.apply(&world["east"]).await?;
    orders
        .reaches(&world["east"], "Ready=True BackedUp=True")
        .await?;
    let shipped = rule_file(&lab, &MEMBERS).await?;
    let watch = Watch::start(&lab, &world, &orders, shortened(shipped.clone())?).await?;
    let faults = Faults {
        watch,
        orders,
        fired: RefCell::default(),
    };

    faults.frozen_store(&s3).await.context("a frozen store")?;
    faults.slow_disk().await.context("a slow disk")?;
    faults
        .stalling_brokers()
        .await
        .context("brokers that stall")?;
    faults
        .restless_leadership()
        .await
        .context("restless leadership")?;
    faults.frozen_member().await.context("a frozen member")?;
    faults.lost_quorum().await.context("a lost quorum")?;
    faults
        .another_controller()
        .await
        .context("another controller")?;
    faults.full_database().await.context("a full database")?;
    faults.drifted_copy().await.context("a drifted copy")?;
    faults
        .ageing_certificates()
        .await
        .context("ageing certificates")?;
    super::postgres::make_faults(&lab, &faults)
        .await
        .context("PostgreSQL")?;
    faults
        .hanging_webhook()
        .await
        .context("a hanging webhook")?;

    let all = rules(&shipped).filter_map(|rule| rule["alert"].as_str());
    let unseen = Vec::from_iter(all.filter(|alert| !faults.fired.borrow().contains(alert)));
    assert_eq!(unseen, CANNOT_BE_MADE);
    let page = manual::page("monitoring.md")?;
    let (_, excuses) = page
        .split_once("`make alerts`")
        .context("it is not in the docs")?;
    ensure!(
        unseen.iter().all(|alert| excuses.contains(alert)),
        "the docs lack {unseen:?}"
    );
    Ok(())
}

fn shortened(mut file: Value) -> Result<Value> {
    let groups = file["groups"].as_array_mut().into_iter().flatten();
    for rule in groups
        .filter_map(|group| group["rules"].as_array_mut())
        .flatten()
    {
        let Some(rule) = rule.as_object_mut().filter(|it| it.contains_key("alert")) else {
            continue;
        };
        let mut expression = text(&rule["expr"])?.to_owned();
        for (long, short) in [
            ("[5m]", "[15s]"),
            ("[15m]", "[45s]"),
            // How long a snapshot or a verification may be overdue.
            ("> 1800", "> 20"),
            ("> 3 * 3600", "> 20"),
        ] {
            expression = expression.replace(long, short);
        }
        rule.remove("keep_firing_for");
        rule.extend([
            ("expr".into(), expression.into()),
            ("for".into(), "3s".into()),
        ]);
    }
    Ok(file)
}

pub struct Faults<'a> {
    pub watch: Watch<'a>,
    orders: Stretch<'a>,
    fired: RefCell<BTreeSet<&'static str>>,
}

impl Faults<'_> {
    /// `fault` starts once the alerts are silent. It may go on for ever, and is dropped when they fire.
    pub async fn fire(
        &self,
        alerts: &[&'static str],
        labels: &str,
        fault: impl Future<Output = Result>,
    ) -> Result {
        self.watch.until_silent(alerts).await?;
        let fired = async {
            for alert in alerts {
                self.see(alert, labels).await?;
            }
            Ok(())
        };
        match select(pin!(fault), pin!(fired)).await {
            Either::Left((Ok(()), fired)) => fired.await,
            Either::Left((failed, _)) => failed,
            Either::Right((fired, _)) => fired,
        }
    }

    pub async fn see(&self, alert: &'static str, labels: &str) -> Result {
        self.watch.firing(alert, labels).await?;
        self.fired.borrow_mut().insert(alert);
        eprintln!("{alert} fires");
        Ok(())
    }

    async fn broker(&self, member: &str) -> Result<Value> {
        let world = self.watch.world;
        world[member]
            .get("pods", &world.namespace, &format!("orders-{member}-0"))
            .await
    }

    async fn frozen_store(&self, s3: &S3) -> Result {
        let alerts = [
            "StretchClusterBackupTooOld",
            "StretchClusterBackupUnverified",
            "StretchClusterBackupFailing",
        ];
        let freeze = async {
            s3.process().freeze();
            Ok(())
        };
        let fired = self.fire(&alerts, "", freeze).await;
        s3.process().thaw();
        fired
    }

    async fn slow_disk(&self) -> Result {
        let (west, pod) = (&self.watch.world["west"], self.broker("west").await?);
        let writer = self.orders.client(west).await?.keep_writing();
        let throttle = west.throttle_disk(&pod, 4);
        self.fire(&["StretchClusterSlowDisk"], r#"member="west""#, throttle)
            .await?;
        west.throttle_disk(&pod, 1_000_000).await?;
        writer.stop().await.map(drop)
    }

    async fn stalling_brokers(&self) -> Result {
        let leader = async |among: &str| {
            let query = format!(r#"etcd_server_is_leader{{member!="{among}"}} == 1"#);
            Ok(self.watch.some(&query).await?[0].labels["member"].clone())
        };
        let stall = async {
            for _ in 0..7 {
                let member: String = leader("").await?;
                let (node, pod) = (&self.watch.world[&member], self.broker(&member).await?);
                node.signal(&pod, "SIGSTOP").await?;
                let deposed: Result<String> = leader(&member).await;
                deposed.and(node.signal(&pod, "SIGCONT").await)?;
                self.watch
                    .some("count(etcd_server_is_leader == 1) == 1")
                    .await?;
            }
            Ok(())
        };
        self.fire(&["StretchClusterEngineLeaderFlapping"], "", stall)
            .await?;
        for node in &self.watch.world.nodes {
            node.signal(&self.broker(&node.name).await?, "SIGCONT")
                .await?;
        }
        Ok(())
    }

    async fn restless_leadership(&self) -> Result {
        let world = self.watch.world;
        let hand_round = async {
            for _ in 0..7 {
                let leader = world.settled().await?;
                let mut transfer = leader.stretchplane();
                transfer
                    .args(["leader", "transfer", &world.others(leader)[0].name])
                    .run()
                    .await?;
            }
            Ok(())
        };
        self.fire(&["OperatorRaftLeaderFlapping"], "", hand_round)
            .await
    }

    async fn frozen_member(&self) -> Result {
        let world = self.watch.world;
        let (east, leader) = (&world["east"], world.settled().await?);
        let frozen = world.others(leader).pop().context("there are three")?;
        let alerts = [
            "OperatorAbsent",
            "OperatorRaftPeerUnreachable",
            "StretchClusterMemberUnreachable",
            "StretchClusterBrokerCountSkew",
            "StretchClusterNotFaultTolerant",
            "OperatorRaftFollowerLagging",
        ];
        let set_deadline = async |seconds: Value| {
            let patch = json!({"spec": {"progressDeadlineSeconds": seconds}});
            east.patch("stretchclusters", &world.namespace, "orders", &patch)
                .await
        };
        let miss_decisions = async {
            signal_replicas(frozen, "SIGSTOP").await?;
            for seconds in 900..915 {
                let generation =
                    set_deadline(json!(seconds)).await?["metadata"]["generation"].take();
                eventually("the spec to be taken", PATIENCE, async || {
                    let copy = self.orders.copy(east).await?;
                    ensure!(copy["status"]["observedGeneration"] == generation);
                    Ok(())
                })
                .await?;
            }
            Ok(())
        };
        let fired = self.fire(&alerts, "", miss_decisions).await;
        fired.and(signal_replicas(frozen, "SIGCONT").await)?;
        set_deadline(Value::Null).await?;
        self.orders.ready().await.map(drop)
    }

    async fn lost_quorum(&self) -> Result {
        let world = self.watch.world;
        let split = async {
            world.isolate(&world["east"]).await?;
            world.isolate(&world["west"]).await
        };
        let alerts = ["OperatorRaftNoLeader"];
        self.fire(&alerts, r#"operator_member="north""#, split)
            .await?;
        world.heal().await?;
        world.settled().await?;
        self.orders.ready().await.map(drop)
    }

    async fn another_controller(&self) -> Result {
        let labels = r#"operator_member="east",controller="nodepool""#;
        self.fire(&["OperatorReconcileRunaway"], labels, meddle(&self.watch))
            .await
    }

    async fn full_database(&self) -> Result {
        let client = self.orders.client(&self.watch.world["east"]).await?;
        let alerts = [
            "StretchClusterDatabaseNearQuota",
            "StretchClusterEngineAlarm",
            "StretchClusterReplicationUnhealthy",
            "StretchClusterStalled",
        ];
        self.fire(&alerts, "", client.fill_up()).await
    }

    async fn drifted_copy(&self) -> Result {
        let world = self.watch.world;
        let mut drifted = self.orders.manifest();
        drifted["spec"]["progressDeadlineSeconds"] = json!(900);
        let apply = async { world["west"].apply(&drifted.to_string()).await };
        self.fire(&["StretchClusterSpecDrift"], r#"member="west""#, apply)
            .await?;
        self.orders.apply(&world["west"]).await
    }

    async fn ageing_certificates(&self) -> Result {
        let world = self.watch.world;
        let (north, labels) = (&world["north"], r#"operator_member="north""#);
        let issue = async |lifetime: &str| {
            let mut bootstrap = north.stretchplane();
            bootstrap.args(["bootstrap", "--member=north=north", "--lifetime", lifetime]);
            bootstrap
                .arg("--output-dir")
                .arg(world.bootstrap_dir())
                .run()
                .await?;
            // Its kubelet would take a minute to bring the new files by itself.
            let mut annotate = north.tool("kubectl")?;
            annotate.args([
                "annotate",
                "pods",
                "--all",
                "--overwrite",
                "-n",
                OPERATOR_NAMESPACE,
            ]);
            annotate
                .arg(format!("lifetime={lifetime}"))
                .run()
                .await
                .map(drop)
        };
        let fired = self
            .fire(&["OperatorCertificateExpiring"], labels, issue("10d"))
            .await;
        let brief = std::fs::read_to_string(world.bootstrap_dir().join("north/tls.crt"))?;
        fired.and(issue("365d").await)?;

        let patch = json!({"stringData": {"tls.crt": brief}, "immutable": true});
        let lock = async {
            north
                .patch("secrets", &world.namespace, "orders-client", &patch)
                .await
                .map(drop)
        };
        self.fire(&["StretchClusterCertificateExpiring"], labels, lock)
            .await?;
        north
            .delete("secrets", &world.namespace, "orders-client")
            .await
    }

    /// A webhook on the status of NodePools takes connections, and answers none.
    async fn hanging_webhook(&self) -> Result {
        const WEBHOOKS: &str = "validatingwebhookconfigurations";
        let world = self.watch.world;
        let (east, listener) = (&world["east"], TcpListener::bind((HUB, 0)).await?);
        let webhook = json!({"metadata": {"name": "hanging"}, "webhooks": [{
            "name": "hanging.example.com",
            "clientConfig": {"url": format!("https://{}", listener.local_addr()?)},
            "rules": [{
                "apiGroups": ["stretchplane.dev"], "apiVersions": ["*"],
                "resources": ["nodepools/status"], "operations": ["UPDATE"],
            }],
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": world.namespace}},
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        }]});
        let mut many = world.etcd("many");
        let pool = |number| json!({"name": format!("p{number}"), "member": "east", "replicas": 1});
        many.spec["pools"] = (0..24).map(pool).collect();
        many.spec["podTemplate"] = json!({"nodeSelector": {"disk": "none"}});
        let hang = async {
            east.create(WEBHOOKS, "", &webhook).await?;
            many.apply(east).await
        };
        let alerts = [
            "OperatorWorkerPoolSaturated",
            "OperatorReconcileErrors",
            "OperatorReconcileFailing",
        ];
        let fired = self.fire(&alerts, r#"controller="nodepool""#, hang).await;
        fired.and(east.delete(WEBHOOKS, "", "hanging").await)
    }
}

//! The whole operator in charge of a Redpanda whose brokers are stand-ins for the Admin API.

mod accidents;
mod causes;
mod kubelet;
#[path = "../../../contracts/redpanda.rs"]
mod server;

use anyhow::ensure;
use serde_json::{Value, json};

use self::kubelet::Kubelet;
use self::server::{Fault, Model};
use super::repair::held;
use super::{NAMESPACE, create, edit, reaches, spec, until};
use crate::lab::{self, Cluster, Lab, PATIENCE, Result, Run, Test, eventually};

const NAME: &str = "events";

pub fn tests() -> Vec<Test> {
    let own = lab::tests![
        a_bad_property_stalls_and_one_that_needs_a_restart_rolls_once,
        brokers_are_decommissioned_recommissioned_and_replaced,
        a_setting_follows_its_secret_and_a_rotation_replaces_both_passwords,
    ];
    let topics = [own, accidents::tests(), causes::tests()];
    topics.into_iter().flatten().collect()
}

/// Runs `scenario` once three brokers are `Ready`.
async fn with_redpanda(
    lab: &Lab,
    scenario: impl AsyncFnOnce(&Cluster, &Kubelet) -> Result,
) -> Result {
    let group = lab.unstarted_group(&["east"]).await?;
    group.create_namespace(NAMESPACE).await?;
    let (east, kubelet) = (&group["east"].cluster, Kubelet::new(NAME));
    kubelet
        .start_beside_brokers(lab, &group["east"].operator)
        .await?;
    east.start_controller_manager().await?;

    let mut spec = spec("redpanda", 3);
    spec["tls"] = json!({"enabled": false});
    create(east, NAME, &spec).await?;
    let played = async {
        reaches(east, NAME, "Ready=True", "").await?;
        eventually("three replicas for new topics", PATIENCE, async || {
            ensure!(
                kubelet
                    .model
                    .lock()
                    .properties
                    .get("default_topic_replications")
                    == Some(&json!(3))
            );
            Ok(())
        })
        .await?;
        reaches(east, NAME, "Ready=True", "").await?;
        kubelet.model.lock().changes.clear();
        scenario(east, &kubelet).await
    };
    tokio::select! {
        result = played => result,
        result = kubelet.run(east) => result,
    }
}

/// Each broker was drained, stopped and given its work back, before the next was touched.
fn assert_rolled_once(kubelet: &Kubelet) {
    let mut changes = std::mem::take(&mut kubelet.model.lock().changes);
    changes.retain(|change| change != "PUT /v1/cluster_config");
    let mut restarts: Vec<_> = changes.chunks(3).map(|steps| steps.join(", ")).collect();
    restarts.sort();
    let expected = [0, 1, 2].map(|id| {
        let slot = format!("/v1/brokers/{id}/maintenance");
        format!("PUT {slot}, stopped {id}, DELETE {slot}")
    });
    assert_eq!(restarts, expected);
}

async fn a_bad_property_stalls_and_one_that_needs_a_restart_rolls_once(lab: Lab) -> Result {
    with_redpanda(&lab, async |east, kubelet| {
        let password = held(east, "events-client", "password").await?;
        assert_eq!(password, kubelet.model.lock().passwords["admin"]);
        let operators = kubelet.model.lock().passwords["stretchplane"].clone();
        assert_ne!(password, operators);
        until(east, "pods", "events-east-0", |pod| {
            pod["metadata"]["labels"]["stretchplane.dev/serving"] == "true"
        })
        .await?;

        edit(east, NAME, json!({"config": {"rpc_bufer_size": 1}})).await?;
        let words = "rpc_bufer_size: Unknown property";
        reaches(east, NAME, "Stalled=True/EngineRefused", words).await?;
        let corrected = json!({"rpc_bufer_size": null, "rpc_buffer_size": 1});
        edit(east, NAME, json!({"config": corrected})).await?;
        let status = reaches(east, NAME, "Ready=True", "").await?["status"].take();
        assert_eq!(status["currentVersion"], "25.1.3");

        assert_rolled_once(kubelet);

        kubelet.model.lock().nodes[1].cluster_uuid = "another".into();
        reaches(east, NAME, "Stalled=True/SplitEngine", "").await?;
        Ok(())
    })
    .await
}

async fn brokers_are_decommissioned_recommissioned_and_replaced(lab: Lab) -> Result {
    with_redpanda(&lab, async |east, kubelet| {
        let scale =
            async |replicas| edit(east, NAME, json!({"pools": spec("", replicas)["pools"]})).await;
        let ready_with = async |ids: &[&str]| {
            until(east, "stretchclusters", NAME, |copy| {
                let brokers = copy["status"]["brokers"].as_array().into_iter().flatten();
                Value::from_iter(brokers.map(|it| it["id"].clone())) == json!(ids)
                    && copy["status"]["brokerCount"] == ids.len()
            })
            .await?;
            reaches(east, NAME, "Ready=True", "").await
        };
        let finish_decommission = async |id: usize| {
            eventually("a decommission", PATIENCE, async || {
                let node = &mut kubelet.model.lock().nodes[id];
                node.is_removed = node.replicas_left.is_some();
                ensure!(node.is_removed, "{id} is active");
                Ok(())
            })
            .await
        };

        scale(4).await?;
        ready_with(&["0", "1", "2", "3"]).await?;
        let leaving = "events-east-3 has 12 replicas left";
        scale(3).await?;
        reaches(east, NAME, "Progressing=True/ScalingDown", leaving).await?;
        scale(4).await?;
        ready_with(&["0", "1", "2", "3"]).await?;
        scale(3).await?;
        reaches(east, NAME, "Progressing=True/ScalingDown", leaving).await?;
        finish_decommission(3).await?;
        ready_with(&["0", "1", "2"]).await?;

        for fault in [
            Fault::Status(503, "Not ready"),
            Fault::Body("[]"),
            Fault::Flood,
            Fault::Stall,
        ] {
            kubelet.fail_once_each("GET /v1/brokers", fault).await?;
        }
        ready_with(&["0", "1", "2"]).await?;

        kubelet.wipe(east, "events-east-2").await?;
        finish_decommission(2).await?;
        ready_with(&["0", "1", "4"]).await?;
        let Model { changes, .. } = &*kubelet.model.lock();
        let expected = [
            "PUT /v1/brokers/3/decommission",
            "PUT /v1/brokers/3/recommission",
            "PUT /v1/brokers/3/decommission",
            "stopped 3",
            "stopped 2",
            "PUT /v1/brokers/2/decommission",
        ];
        assert_eq!(*changes, expected);
        Ok(())
    })
    .await
}

async fn a_setting_follows_its_secret_and_a_rotation_replaces_both_passwords(lab: Lab) -> Result {
    const SETTING: &str = "cloud_storage_secret_key";
    with_redpanda(&lab, async |east, kubelet| {
        let from_secret = json!({"secretKeyRef": {"name": "bucket", "key": "key"}});
        edit(east, NAME, json!({"config": {SETTING: from_secret}})).await?;
        reaches(
            east,
            NAME,
            "Stalled=True/EngineRefused",
            "needs the Secret bucket",
        )
        .await?;
        east.create(
            "secrets",
            NAMESPACE,
            &json!({"metadata": {"name": "bucket"}}),
        )
        .await?;
        for value in ["first word", "second word"] {
            let patch = json!({"stringData": {"key": format!("{value}\r\n")}});
            east.patch("secrets", NAMESPACE, "bucket", &patch).await?;
            eventually("the setting to be given", PATIENCE, async || {
                ensure!(kubelet.model.lock().properties.get(SETTING) == Some(&json!(value)));
                Ok(())
            })
            .await?;
        }
        let seen = east
            .kubectl(&[
                "get",
                "stretchclusters,nodepools,configmaps,events",
                "-A",
                "-o=json",
            ])
            .await?;
        ensure!(!seen.contains("second word"), "a viewer can read it");

        let before = kubelet.model.lock().passwords.clone();
        east.stretchplane()
            .args(["rotate", &format!("{NAMESPACE}/{NAME}"), "--client=client"])
            .run()
            .await?;
        let after = kubelet.model.lock().passwords.clone();
        ensure!(
            before
                .iter()
                .all(|(user, password)| after[user] != *password)
        );
        assert_eq!(
            held(east, "events-client", "password").await?,
            after["admin"]
        );
        reaches(east, NAME, "Ready=True", "").await.map(drop)
    })
    .await
}

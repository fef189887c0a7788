//! What people and their tools do to an engine that is `Ready`, with no word to the operator.

use anyhow::ensure;
use serde_json::{Value, json};

use super::{NAME, NAMESPACE, assert_rolled_once, edit, reaches, until, with_redpanda};
use crate::lab::{self, Cluster, Lab, PATIENCE, Result, Run, Test, eventually};

const CLAIMS: &str = "persistentvolumeclaims";

pub fn tests() -> Vec<Test> {
    lab::tests![
        adoption_makes_no_claim_in_the_place_of_one_that_may_yet_be_restored,
        kubectl_rollout_restart_is_a_safe_roll,
        a_setting_that_strays_is_given_again,
        a_restarted_broker_gets_no_clients_until_it_answers,
    ]
}

async fn remove(east: &Cluster, plural: &str, name: &str) -> Result {
    east.delete(plural, NAMESPACE, name).await?;
    eventually(&format!("{name} to go"), PATIENCE, async || {
        ensure!(east.find(plural, NAMESPACE, name).await?.is_none());
        Ok(())
    })
    .await
}

async fn adoption_makes_no_claim_in_the_place_of_one_that_may_yet_be_restored(lab: Lab) -> Result {
    with_redpanda(&lab, async |east, _| {
        let (late, lost) = ("data-events-east-1", "data-events-east-2");
        let manifest = east.save("stretchclusters", NAMESPACE, NAME).await?;
        let claim = east.save(CLAIMS, NAMESPACE, late).await?;
        remove(east, "stretchclusters", NAME).await?;
        remove(east, CLAIMS, late).await?;
        remove(east, CLAIMS, lost).await?;

        east.restore(&manifest, NAMESPACE).await?;
        reaches(east, NAME, "Stalled=True/VolumeMissing", late).await?;
        until(east, "pods", "events-east-0", |_| true).await?;
        east.restore(&claim, NAMESPACE).await?;
        reaches(east, NAME, "Stalled=True/VolumeMissing", lost).await?;
        assert_eq!(east.find(CLAIMS, NAMESPACE, lost).await?, None);

        let replace = ["broker", "replace", "data/events-east-2", "--yes"];
        east.stretchplane().args(replace).run().await?;
        until(east, CLAIMS, lost, |_| true).await.map(drop)
    })
    .await
}

async fn kubectl_rollout_restart_is_a_safe_roll(lab: Lab) -> Result {
    with_redpanda(&lab, async |east, kubelet| {
        let restart = ["rollout", "restart", "-n=data", "statefulset/events-east"];
        east.kubectl(&restart).await?;
        for ordinal in 0..3 {
            let is_new = |pod: &Value| {
                pod["metadata"]["annotations"]["kubectl.kubernetes.io/restartedAt"].is_string()
            };
            until(east, "pods", &format!("events-east-{ordinal}"), is_new).await?;
        }
        reaches(east, NAME, "Ready=True", "").await?;
        assert_rolled_once(kubelet);
        Ok(())
    })
    .await
}

async fn a_setting_that_strays_is_given_again(lab: Lab) -> Result {
    const KEY: &str = "log_retention_ms";
    with_redpanda(&lab, async |east, kubelet| {
        edit(east, NAME, json!({"config": {KEY: 2}})).await?;
        reaches(east, NAME, "Ready=True", "").await?;
        // As a member does that returns with a step from before.
        let replaced = kubelet.model.lock().properties.insert(KEY.into(), json!(1));
        assert_eq!(replaced, Some(json!(2)));
        eventually("the spec to win", PATIENCE, async || {
            ensure!(kubelet.model.lock().properties[KEY] == 2);
            Ok(())
        })
        .await?;
        reaches(east, NAME, "Ready=True", "").await.map(drop)
    })
    .await
}

async fn a_restarted_broker_gets_no_clients_until_it_answers(lab: Lab) -> Result {
    const POD: &str = "events-east-1";
    with_redpanda(&lab, async |east, kubelet| {
        let serves = async |wanted: &str| {
            let label = |pod: &Value| pod["metadata"]["labels"]["stretchplane.dev/serving"].clone();
            until(east, "pods", POD, |pod| label(pod) == wanted).await
        };
        let mut status = serves("true").await?["status"].take();
        let id = kubelet.id_of(POD)?;
        kubelet.model.lock().nodes[id].is_booting = true;
        status["containerStatuses"][0]["restartCount"] = json!(1);
        let (name, restarted) = (format!("{POD}/status"), json!({"status": status}));
        east.patch("pods", NAMESPACE, &name, &restarted).await?;
        serves("false").await?;

        kubelet.model.lock().nodes[id].is_booting = false;
        serves("true").await.map(drop)
    })
    .await
}

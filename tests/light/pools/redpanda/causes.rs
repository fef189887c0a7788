//! When an engine that was `Ready` is not, status names the cause in the words of whoever refused.

use anyhow::{Context, ensure};
use http::Method;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::super::spec;
use super::{NAME, NAMESPACE, assert_rolled_once, edit, reaches, until, with_redpanda};
use crate::lab::{self, Cluster, Lab, PATIENCE, Result, Run, Test, condition, eventually};

pub fn tests() -> Vec<Test> {
    lab::tests![
        no_broker_is_stopped_for_a_pod_that_a_policy_refuses,
        a_full_quota_allows_a_roll_and_is_named_for_a_new_broker,
        a_broker_that_keeps_crashing_is_given_a_cause_and_a_remedy,
        a_lost_node_is_named_with_a_remedy_that_works,
        status_and_check_agree_on_a_risk,
        a_pause_is_timed_from_its_start,
    ]
}

/// Fails unless `status` and `check` both repeat what that condition says.
async fn commands_repeat(east: &Cluster, copy: &Value, kind: &str) -> Result {
    let flowed = |text: &str| Vec::from_iter(text.split_whitespace()).join(" ");
    let message = flowed(
        condition(copy, kind)["message"]
            .as_str()
            .context(kind.to_owned())?,
    );
    for command in ["status", "check"] {
        let printed = east.stretchplane().arg(command).attempt().await?.stdout;
        ensure!(
            flowed(&printed).contains(&message),
            "{message} is not in:\n{printed}"
        );
    }
    Ok(())
}

async fn no_broker_is_stopped_for_a_pod_that_a_policy_refuses(lab: Lab) -> Result {
    with_redpanda(&lab, async |east, kubelet| {
        let enforce = async |level: &str| {
            let labels = json!({"pod-security.kubernetes.io/enforce": level});
            let patch = json!({"metadata": {"labels": labels}});
            east.patch("namespaces", "", NAMESPACE, &patch).await
        };
        enforce("restricted").await?;
        let lax = json!({"containerSecurityContext": {"allowPrivilegeEscalation": true}});
        edit(east, NAME, json!({"podTemplate": lax})).await?;
        let refused = "Stalled=True/ObjectRejected Available=True Degraded=False";
        let copy = reaches(east, NAME, refused, "violates PodSecurity").await?;
        commands_repeat(east, &copy, "Stalled").await?;
        assert_eq!(kubelet.model.lock().changes, Vec::<String>::new());

        enforce("privileged").await?;
        reaches(east, NAME, "Ready=True", "").await?;
        assert_rolled_once(kubelet);
        Ok(())
    })
    .await
}

async fn a_full_quota_allows_a_roll_and_is_named_for_a_new_broker(lab: Lab) -> Result {
    with_redpanda(&lab, async |east, kubelet| {
        let quota = json!({"metadata": {"name": "team"}, "spec": {"hard": {"pods": "3"}}});
        east.create("resourcequotas", NAMESPACE, &quota).await?;
        let is_full = |quota: &Value| quota["status"]["used"]["pods"] == "3";
        until(east, "resourcequotas", "team", is_full).await?;

        edit(east, NAME, json!({"podTemplate": {"labels": {"a": "b"}}})).await?;
        for ordinal in 0..3 {
            let is_new = |pod: &Value| pod["metadata"]["labels"]["a"] == "b";
            until(east, "pods", &format!("events-east-{ordinal}"), is_new).await?;
        }
        reaches(east, NAME, "Ready=True", "").await?;
        assert_rolled_once(kubelet);

        until(east, "resourcequotas", "team", is_full).await?;
        edit(east, NAME, json!({"pools": spec("", 4)["pools"]})).await?;
        let stalled = "Stalled=True/ObjectRejected";
        reaches(east, NAME, stalled, "exceeded quota: team")
            .await
            .map(drop)
    })
    .await
}

async fn a_broker_that_keeps_crashing_is_given_a_cause_and_a_remedy(lab: Lab) -> Result {
    with_redpanda(&lab, async |east, kubelet| {
        let id = kubelet.id_of("events-east-1")?;
        kubelet.model.lock().nodes[id].is_booting = true;
        for (end, words) in [
            (
                json!({"exitCode": 137, "reason": "OOMKilled"}),
                "too much memory; raise the memory in spec.resources",
            ),
            (
                json!({"exitCode": 1, "message": "write wal/0.tmp: no space left on device"}),
                "its volume is full; raise spec.storage.size",
            ),
        ] {
            let crashing = json!({"status": {
                "conditions": [{"type": "Ready", "status": "False"}],
                "containerStatuses": [{
                    "name": "broker", "image": "redpanda", "imageID": "", "ready": false,
                    "restartCount": 3,
                    "state": {"waiting": {"reason": "CrashLoopBackOff"}},
                    "lastState": {"terminated": end},
                }],
            }});
            (east.patch("pods", NAMESPACE, "events-east-1/status", &crashing)).await?;
            let copy = reaches(east, NAME, "Stalled=True/BrokerDown", words).await?;
            commands_repeat(east, &copy, "Stalled").await?;
        }
        Ok(())
    })
    .await
}

async fn a_lost_node_is_named_with_a_remedy_that_works(lab: Lab) -> Result {
    const POD: &str = "events-east-1";
    with_redpanda(&lab, async |east, _| {
        let path = format!("/api/v1/namespaces/{NAMESPACE}/pods/{POD}");
        let binding = json!({"metadata": {"name": POD}, "target": {"name": "rack-7"}});
        (east.request(Method::POST, &format!("{path}/binding"), Some(&binding))).await?;
        // A delete starts from the server's cache, and gives no grace to a pod that has no node there.
        let cached = format!("{path}?resourceVersion=0");
        eventually("the binding to be cached", PATIENCE, async || {
            let pod = east.request(Method::GET, &cached, None).await?;
            ensure!(pod["spec"]["nodeName"] == "rack-7");
            Ok(())
        })
        .await?;
        (east.request(
            Method::DELETE,
            &format!("{path}?gracePeriodSeconds=1"),
            None,
        ))
        .await?;

        let copy = reaches(east, NAME, "Stalled=True/BrokerDown", "the node rack-7").await?;
        let message = condition(&copy, "Stalled")["message"].to_string();
        let remedy = message.split("`kubectl ").nth(1);
        let remedy = remedy.and_then(|rest| rest.split('`').next());
        let arguments = Vec::from_iter(remedy.context(message.clone())?.split(' '));
        east.kubectl(&arguments).await?;
        reaches(east, NAME, "Ready=True", "").await.map(drop)
    })
    .await
}

async fn status_and_check_agree_on_a_risk(lab: Lab) -> Result {
    with_redpanda(&lab, async |east, _| {
        let copy = reaches(east, NAME, "Ready=True FaultTolerant=False", "").await?;
        commands_repeat(east, &copy, "FaultTolerant").await
    })
    .await
}

async fn a_pause_is_timed_from_its_start(lab: Lab) -> Result {
    with_redpanda(&lab, async |east, _| {
        let since = |copy: Value| -> Result<Timestamp> {
            let time = condition(&copy, "Progressing")["lastTransitionTime"].clone();
            Ok(serde_json::from_value(time)?)
        };
        let at_rest = since(reaches(east, NAME, "Progressing=False", "").await?)?;
        eventually("the next second", PATIENCE, async || {
            ensure!(Timestamp::now() > at_rest + SignedDuration::from_secs(1));
            Ok(())
        })
        .await?;
        // With no change to hold back, it would be paused only until the members had confirmed the spec.
        edit(
            east,
            NAME,
            json!({"paused": true, "image": "redpanda:v25.1.4"}),
        )
        .await?;
        let paused = since(reaches(east, NAME, "Progressing=False/Paused", "").await?)?;
        ensure!(paused > at_rest, "it is said to have begun at {paused}");
        Ok(())
    })
    .await
}

//! Leadership moves when it must, and only then.

use anyhow::ensure;
use futures::future::try_join_all;
use serde_json::json;

use super::{
    A_WHILE, OURS, THREE, author, mirrored, raft, raft_exceeds, status, status_becomes, transfer,
};
use crate::lab::{self, Lab, Member, PATIENCE, Result, Test, consistently, eventually};

pub fn tests() -> Vec<Test> {
    lab::tests![
        a_deposed_leader_stops_its_work_and_takes_it_up_when_it_leads_again,
        a_silently_cut_link_shows_in_metrics_and_causes_no_election,
        survivors_go_on_from_the_latest_spec_when_the_leaders_cluster_is_destroyed,
        a_leader_hands_over_when_it_is_stopped_or_loses_its_api_server,
        killed_replicas_come_back_with_their_term_and_log,
    ]
}

const PLANNED: &str = r#"controller_runtime_reconcile_total{controller="stretchcluster"}"#;
const LEADERS_ONLY: [&str; 2] = [
    "operator_multicluster_raft_follower_match_lag_entries",
    r#"operator_controller_objects{controller="stretchcluster"}"#,
];

async fn exports_as_leader(member: &Member, leads: bool) -> Result {
    eventually("the leader's series", PATIENCE, async || {
        let metrics = member.operator.metrics().await?;
        for series in LEADERS_ONLY {
            ensure!(metrics.has(series) == leads, "{}: {series}", member.name);
        }
        Ok(())
    })
    .await
}

async fn a_deposed_leader_stops_its_work_and_takes_it_up_when_it_leads_again(lab: Lab) -> Result {
    let group = lab.group(THREE).await?;
    let a = group.leader().await?;
    let [b, c] = group.others(a)[..] else {
        unreachable!()
    };
    let planned = async || anyhow::Ok(a.operator.metrics().await?.value(PLANNED).unwrap_or(0.0));
    author(&a.cluster, "orders", THREE, 1).await?;
    mirrored(&c.cluster, "orders", 1).await?;
    exports_as_leader(a, true).await?;

    transfer(&group, c, b).await?;
    exports_as_leader(a, false).await?;
    let when_deposed = planned().await?;
    author(&a.cluster, "orders", THREE, 2).await?;
    mirrored(&c.cluster, "orders", 2).await?;
    assert_eq!(planned().await?, when_deposed, "the old leader still plans");

    transfer(&group, b, a).await?;
    author(&a.cluster, "orders", THREE, 3).await?;
    mirrored(&c.cluster, "orders", 3).await?;
    exports_as_leader(a, true).await?;
    exports_as_leader(b, false).await?;
    ensure!(planned().await? > when_deposed);
    ensure!(raft(&c.operator, "leader_changes_total").await? >= 3.0);
    Ok(())
}

async fn a_silently_cut_link_shows_in_metrics_and_causes_no_election(lab: Lab) -> Result {
    let mut group = lab.unstarted_group(THREE).await?;
    let link = group.intercept("east", "west").await?;
    group.start().await?;
    let (east, north) = (&group["east"], &group["north"]);
    transfer(&group, east, east).await?;
    author(&east.cluster, "orders", THREE, 1).await?;
    mirrored(&group["west"].cluster, "orders", 1).await?;
    let before = east.operator.metrics().await?;

    link.cut();
    // Batches do not wait for each other's receipts.
    raft_exceeds(&east.operator, r#"inflight_rpcs{peer="west"}"#, 1.0).await?;
    author(&east.cluster, "orders", THREE, 2).await?;
    mirrored(&north.cluster, "orders", 2).await?;
    for rising in [
        r#"send_errors_total{peer="west",error_type="timeout"}"#,
        r#"send_duration_seconds_count{peer="west",result="error"}"#,
        r#"unreachable_reports_total{peer="west"}"#,
    ] {
        raft_exceeds(&east.operator, rising, before.raft(rising)?).await?;
    }
    let lag = r#"follower_match_lag_entries{peer="west"}"#;
    raft_exceeds(&east.operator, lag, 0.0).await?;
    consistently("east's leadership", A_WHILE, async || {
        let now = east.operator.metrics().await?;
        ensure!(now.raft_state()? == "leader");
        for steady in [
            "term",
            r#"send_errors_total{peer="north"}"#,
            r#"messages_dropped_total{peer="north"}"#,
        ] {
            ensure!(now.raft(steady)? == before.raft(steady)?, "{steady} moved");
        }
        ensure!(now.raft(r#"peer_reachable{peer="west"}"#)? == 0.0);
        ensure!(now.raft(r#"peer_reachable{peer="north"}"#)? == 1.0);
        Ok(())
    })
    .await?;

    link.heal();
    mirrored(&group["west"].cluster, "orders", 2).await?;
    raft_exceeds(&east.operator, r#"peer_reachable{peer="west"}"#, 0.0).await?;
    assert_eq!(raft(&east.operator, "term").await?, before.raft("term")?);
    Ok(())
}

async fn survivors_go_on_from_the_latest_spec_when_the_leaders_cluster_is_destroyed(
    lab: Lab,
) -> Result {
    let group = lab.group(THREE).await?;
    let lost = group.leader().await?;
    let [b, c] = group.others(lost)[..] else {
        unreachable!()
    };
    for version in [1, 2] {
        author(&lost.cluster, "orders", THREE, version).await?;
        mirrored(&b.cluster, "orders", version).await?;
    }
    lost.operator.kill();
    lost.cluster.freeze();

    group.leader().await?;
    // Only the log can bring this mirror back, since its author is gone.
    c.operator.kill();
    let released = json!({"metadata": {"finalizers": null}});
    if c.cluster
        .find("stretchclusters", super::DATA, "orders")
        .await?
        .is_some()
    {
        c.cluster
            .patch("stretchclusters", super::DATA, "orders", &released)
            .await?;
        c.cluster
            .delete("stretchclusters", super::DATA, "orders")
            .await?;
    }
    c.operator.start().await?;
    mirrored(&c.cluster, "orders", 2).await?;

    author(&b.cluster, "payments", &[&b.name], 1).await?;
    mirrored(&c.cluster, "payments", 1).await
}

async fn a_leader_hands_over_when_it_is_stopped_or_loses_its_api_server(lab: Lab) -> Result {
    let group = lab.group(THREE).await?;
    let handovers = async |transferees: &[&Member]| {
        let asked = r#"messages_received_total{msg_type="timeout_now"}"#;
        let counts = try_join_all(
            transferees
                .iter()
                .map(|transferee| raft(&transferee.operator, asked)),
        )
        .await?;
        anyhow::Ok(counts.into_iter().sum::<f64>())
    };

    let stopped = group.leader().await?;
    let before = handovers(&group.others(stopped)).await?;
    ensure!(stopped.operator.terminate().await?.success());
    group.leader().await?;
    ensure!(handovers(&group.others(stopped)).await? > before);
    let lease = stopped.cluster.get("leases", OURS, "stretchplane").await?;
    ensure!(lease["spec"]["holderIdentity"].is_null(), "{lease}");
    stopped.operator.start().await?;

    let cut_off = group.settled().await?;
    status_becomes(&stopped.operator, "caughtUp", json!(true)).await?;
    let before = handovers(&group.others(cut_off)).await?;
    cut_off.cluster.freeze();
    group.leader_among(&group.others(cut_off)).await?;
    ensure!(handovers(&group.others(cut_off)).await? > before);
    cut_off.operator.get("/healthz").await?;
    cut_off.cluster.thaw();
    status_becomes(&cut_off.operator, "caughtUp", json!(true)).await?;
    group.settled().await?;
    Ok(())
}

async fn killed_replicas_come_back_with_their_term_and_log(lab: Lab) -> Result {
    let group = lab.group(THREE).await?;
    let (east, west) = (&group["east"], &group["west"]);
    transfer(&group, east, west).await?;
    status_becomes(&east.operator, "caughtUp", json!(true)).await?;
    ensure!(raft(&east.operator, "storage_write_duration_seconds_count").await? > 0.0);
    let before = status(&east.operator).await?;
    for member in &group.members {
        member.operator.kill();
    }

    // Alone, it has nobody to learn from.
    east.operator.start().await?;
    status_becomes(&east.operator, "groupId", before["groupId"].clone()).await?;
    let after = status(&east.operator).await?;
    ensure!(
        after["voters"] == before["voters"] && after["leader"].is_null(),
        "{after}"
    );
    for figure in ["/term", "/logEnd/index"] {
        let read = |status: &serde_json::Value| status.pointer(figure)?.as_u64();
        ensure!(
            read(&before) > Some(1) && read(&after) >= read(&before),
            "{after}"
        );
    }

    west.operator.start().await?;
    group.leader().await?;
    ensure!(status(&west.operator).await?["groupId"] == before["groupId"]);
    Ok(())
}

//! A member that has lost its state, or has fallen behind the log, gets it back.

use std::time::Duration;

use anyhow::ensure;
use serde_json::{Value, json};

use super::{
    DATA, HEAD, OURS, THREE, author, command, mirrored, raft, raft_exceeds, refused, status,
    status_becomes, transfer,
};
use crate::lab::{self, Group, Lab, Member, PATIENCE, Result, Run, Test, eventually};

pub fn tests() -> Vec<Test> {
    lab::tests![
        a_member_rejoins_after_its_state_is_deleted_or_restored_from_a_backup,
        corrupt_state_is_refused_and_left_as_it_is,
        a_follower_that_missed_a_compaction_catches_up_by_snapshot,
    ]
}

/// Waits until `member` has a vote again, and proves it by having it lead.
async fn rejoins(group: &Group, member: &Member) -> Result {
    member.operator.start().await?;
    status_becomes(&member.operator, "caughtUp", json!(true)).await?;
    status_becomes(&member.operator, "learners", json!([])).await?;
    group.settled().await?;
    transfer(group, member, member).await?;
    ensure!(!member.operator.log().contains("panicked"));
    transfer(group, member, group.others(member)[0]).await
}

async fn a_member_rejoins_after_its_state_is_deleted_or_restored_from_a_backup(lab: Lab) -> Result {
    let group = lab.group(THREE).await?;
    let (east, west) = (&group["east"], &group["west"]);
    let id = status(&east.operator).await?["groupId"].take();

    west.cluster.delete("secrets", OURS, HEAD).await?;
    ensure!(west.operator.process().exited().await?.code() == Some(1));
    west.operator.logged("deleted or replaced").await?;
    rejoins(&group, west).await?;

    // A backup tool creates the Secret anew. Restoring etcd keeps its UID.
    for keeps_uid in [false, true] {
        let mut backup = west.cluster.get("secrets", OURS, HEAD).await?;
        for to in [west, east] {
            transfer(&group, east, to).await?;
        }
        status_becomes(&west.operator, "caughtUp", json!(true)).await?;
        west.operator.kill();
        if keeps_uid {
            let old = json!({"data": backup["data"]});
            west.cluster.patch("secrets", OURS, HEAD, &old).await?;
        } else {
            west.cluster.delete("secrets", OURS, HEAD).await?;
            backup["metadata"] = json!({"name": HEAD});
            west.cluster.create("secrets", OURS, &backup).await?;
        }
        rejoins(&group, west).await?;
    }
    ensure!(status(&west.operator).await?["groupId"] == id);
    Ok(())
}

async fn corrupt_state_is_refused_and_left_as_it_is(lab: Lab) -> Result {
    let group = lab.group(&["east"]).await?;
    let east = &group["east"];
    east.operator.kill();
    let garbage = json!({"stringData": {"raft": "not what was written"}});
    let head = east.cluster.patch("secrets", OURS, HEAD, &garbage).await?;
    refused(
        &east.operator.command().attempt().await?,
        1,
        "left as it is",
    )?;
    assert_eq!(east.cluster.get("secrets", OURS, HEAD).await?, head);
    Ok(())
}

async fn a_follower_that_missed_a_compaction_catches_up_by_snapshot(lab: Lab) -> Result {
    const NAMES: [&str; 20] = [
        "a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "k", "l", "m", "n", "o", "p", "q", "r",
        "s", "t",
    ];
    let mut group = lab.unstarted_group(THREE).await?;
    let replies = group.intercept("west", "east").await?;
    group.start().await?;
    let [east, north, west] = &group.members[..] else {
        unreachable!()
    };
    transfer(&group, east, east).await?;
    for name in NAMES {
        author(&east.cluster, name, &["east"], 1).await?;
    }
    west.operator.kill();

    // Large specs fill the log soon, and make a snapshot of several pieces. The ballast is in
    // no template, since a record keeps more of those the later its members report.
    let mut version = 1;
    let commit = async || raft(&east.operator, "commit_index").await;
    let left_at = commit().await?;
    while commit().await? < left_at + 200.0 {
        version += 1;
        let ballast = json!({"type": "NodePort", "annotations": {"ballast": "x".repeat(52_000)}});
        let patch = json!({"spec": {"image": super::image(version), "externalService": ballast}});
        for name in NAMES {
            east.cluster
                .patch("stretchclusters", DATA, name, &patch)
                .await?;
        }
        for name in NAMES {
            mirrored(&north.cluster, name, version).await?;
        }
    }

    // On a busy machine those writes can stall east's API server, and east then hands over.
    command(east, "leader transfer east").await?;

    // The first transfer is broken off: west dies while its receipt for a piece is on its way.
    replies.delay(Duration::from_millis(1200), Duration::ZERO);
    west.operator.start().await?;
    raft_exceeds(
        &west.operator,
        r#"messages_received_total{msg_type="snapshot"}"#,
        0.0,
    )
    .await?;
    west.operator.kill();
    raft_exceeds(
        &east.operator,
        r#"snapshot_send_errors_total{peer="west"}"#,
        0.0,
    )
    .await?;

    replies.delay(Duration::ZERO, Duration::ZERO);
    west.operator.start().await?;
    for name in NAMES {
        mirrored(&west.cluster, name, version).await?;
    }
    raft_exceeds(&east.operator, r#"snapshots_sent_total{peer="west"}"#, 0.0).await?;

    eventually("old chunks to be deleted", PATIENCE, async || {
        let chunks = east
            .cluster
            .list("secrets", OURS, "stretchplane.dev/raft=chunk")
            .await?;
        let size = |chunk: &Value| chunk["data"]["raft"].as_str().map_or(0, str::len) * 3 / 4;
        let stored: usize = chunks.iter().map(size).sum();
        let each = Vec::from_iter(
            chunks
                .iter()
                .map(|chunk| format!("{}: {}", chunk["metadata"]["name"], size(chunk))),
        );
        ensure!(
            (1..3 << 20).contains(&stored),
            "{stored} bytes are stored, in {each:?}"
        );
        Ok(())
    })
    .await?;

    // What it was sent is what it now starts from.
    west.operator.kill();
    west.operator.start().await?;
    status_becomes(&west.operator, "caughtUp", json!(true)).await?;
    ensure!(
        raft(
            &west.operator,
            r#"messages_received_total{msg_type="snapshot"}"#
        )
        .await?
            == 0.0
    );
    Ok(())
}

//! What the driver adds to the core: deadlines, callers, metrics, and the real sizes.

use super::rig::{Memory, Replica, Switchboard, config, name, until};
use crate::consensus::*;

const MEMBERS: [&str; 3] = ["east", "north", "west"];

/// East founds the group, and so leads it.
async fn group(board: &Switchboard) -> [Replica; 3] {
    let replicas = MEMBERS.map(|it| board.start(config(it, &MEMBERS), &Memory::default()));
    let all_vote = |it: &Replica| it.status().voters.len() == 3;
    until("all vote", || replicas.iter().all(all_vote)).await;
    replicas
}

#[tokio::test(start_paused = true)]
async fn a_standby_answers_at_once_and_exports_only_its_state() {
    let replica = Switchboard::default().start(config("east", &MEMBERS), &Memory::default());
    let is_standby = async || {
        let series = replica.series();
        assert_eq!(
            (series.len(), series.values().sum()),
            (5, 1.0),
            "{series:?}"
        );
        assert_eq!(series["state{state=unknown}"], 1.0);
        let proposal = replica.handle.propose(Term(1), "x".into());
        assert_eq!(proposal.await, Err(ProposeError::NotLeader));
        assert_eq!(
            replica.handle.readmit(name("west")).await,
            Err(RequestError::Standby)
        );
        assert_eq!(replica.handle.inspect().await, Inspection::default());
    };
    is_standby().await;
    until("it runs", || replica.status().role == Role::Joining).await;
    assert_eq!(replica.series()["messages_dropped_total{peer=west}"], 0.0);
    replica.handle.stop().await;
    is_standby().await;
}

#[tokio::test(start_paused = true)]
async fn series_vanish_with_leadership_and_with_a_removed_peer() {
    let [east, north, _west] = group(&Switchboard::default()).await;
    let lag = "follower_match_lag_entries{peer=west}";
    let revision = east.commit("x").await;
    until("west has it", || east.series().get(lag) == Some(&0.0)).await;
    let series = east.series();
    assert_eq!(series["state{state=leader}"], 1.0);
    assert_eq!(series["commit_index"], revision.index as f64);
    assert_eq!(
        (series["voters"], series["leader_changes_total"]),
        (3.0, 1.0)
    );
    assert!(series["storage_write_duration_seconds_count"] > 0.0);
    assert!(!north.series().contains_key(lag));

    east.handle.transfer_leader(name("north")).await.unwrap();
    assert!(!east.series().contains_key(lag) && north.series().contains_key(lag));
    assert_eq!(east.series()["leader_changes_total"], 2.0);

    let speaks_of_west = || east.series().keys().any(|it| it.contains("peer=west"));
    east.handle.remove_member(name("west")).await.unwrap();
    assert!(!speaks_of_west());
    east.handle.readmit(name("west")).await.unwrap();
    assert!(speaks_of_west());
}

#[tokio::test(start_paused = true)]
async fn a_malformed_message_is_refused_and_counted() {
    let [east, ..] = group(&Switchboard::default()).await;
    let before = east.status();
    for bytes in [vec![], vec![0xff; 9], vec![0; MAX_MESSAGE_BYTES + 1]] {
        east.inbox.deliver(&name("west"), bytes.into()).await;
    }
    assert_eq!(
        east.series()["messages_refused_total{peer=west,reason=malformed}"],
        3.0
    );
    east.commit("x").await;
    assert_eq!(east.status(), before);
}

#[tokio::test(start_paused = true)]
async fn a_snapshot_larger_than_any_message_or_chunk_arrives_and_is_counted() {
    let board = Switchboard::default();
    let [east, _north, west] = group(&board).await;
    for letter in b'a'..=b'e' {
        east.commit(vec![letter; MAX_COMMAND_BYTES]).await;
    }
    west.handle.stop().await;
    let count = |series: &str| east.series()[&format!("{series}{{peer=west}}")];
    let sent = count("snapshots_sent_total");

    *board.drops.lock() = Some(MessageKind::Snapshot);
    let storage = Memory::default();
    let west = board.start(config("west", &MEMBERS), &storage);
    until("a transfer fails", || {
        count("snapshot_send_errors_total") > 0.0
    })
    .await;
    *board.drops.lock() = None;
    until("west catches up", || west.status().caught_up).await;
    assert_eq!(count("snapshots_sent_total"), sent + 1.0);
    assert!(west.series()["messages_received_total{msg_type=snapshot,peer=east}"] >= 5.0);

    west.handle.stop().await;
    let west = Switchboard::default().start(config("west", &MEMBERS), &storage);
    until("west has loaded", || west.status().group.is_some()).await;
    assert!(west.lines.text() == east.lines.text());
}

#[tokio::test(start_paused = true)]
async fn a_swap_that_is_never_answered_is_given_up_and_found_to_have_landed() {
    let storage = Memory::default();
    let east = Switchboard::default().start(config("east", &[]), &storage);
    until("it leads", || east.status().caught_up).await;
    storage.0.lock().hangs_once = true;
    let revision = east.commit("x").await;
    assert_eq!(east.lines.text(), format!("{revision} x\n"));
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_finds_another_owner_ends() {
    let (board, storage) = (Switchboard::default(), Memory::default());
    let head = || storage.0.lock().head.clone();
    let first = board.start(config("east", &[]), &storage);
    until("the first leads", || first.status().caught_up).await;
    assert!(first.handle.owns(head().as_ref()) && !first.handle.owns(None));

    let second = board.start(config("east", &[]), &storage);
    until("the second leads", || second.status().caught_up).await;
    assert!(second.handle.owns(head().as_ref()) && !first.handle.owns(head().as_ref()));
    assert_eq!(first.task.await.unwrap(), Err(Error::Superseded));
    assert_eq!(first.handle.failure(), Some(Error::Superseded));
    assert_eq!(second.handle.failure(), None);
}

#[tokio::test(start_paused = true)]
async fn a_leader_has_a_successor_by_the_time_it_has_stopped() {
    let [east, north, west] = group(&Switchboard::default()).await;
    east.handle.stop().await;
    assert_eq!(east.task.await.unwrap(), Ok(()));
    assert!(
        [north, west]
            .iter()
            .any(|it| it.status().role == Role::Leader)
    );
}

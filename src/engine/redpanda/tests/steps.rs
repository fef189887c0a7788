//! Each step, attempt by attempt, with every change that it asks of the cluster.

use serde_json::{Value, json};

use super::{Cluster, Fault};
use crate::api::{Accounts, Action, Client};
use crate::engine::Halt;
use crate::engine::testing::{FixedFence, assert_refused, assert_waiting};
use crate::names::{BrokerId, Revision};

const NOTHING: [&str; 0] = [];

fn id(id: usize) -> BrokerId {
    BrokerId(id.to_string())
}

fn resume(node: usize) -> Action {
    let (broker, id) = (String::new(), id(node));
    Action::Resume { broker, id }
}

fn remove(node: usize) -> Action {
    let (broker, id) = (String::new(), id(node));
    Action::Remove { broker, id }
}

fn reinstate(node: usize) -> Action {
    let (broker, id) = (String::new(), id(node));
    Action::Reinstate { broker, id }
}

fn configure(set: Value, unset: &[&str]) -> Action {
    Action::Configure {
        set: serde_json::from_value(set).unwrap(),
        unset: unset.iter().map(ToString::to_string).collect(),
    }
}

#[tokio::test]
async fn a_restart_goes_through_maintenance_mode() {
    let cluster = Cluster::founded(true, 3).await;
    cluster.model().controller = Some(2);
    let (bench, restart) = (&cluster.bench, cluster.bench.restart(1));

    cluster.fail(
        "GET /v1/maintenance",
        Fault::Body(r#"{"draining": false, "finished": true}"#),
    );
    assert_waiting(bench.attempt(&restart).await, "handing over");
    cluster.mend();
    assert_waiting(bench.attempt(&restart).await, "handing over");
    cluster.model().nodes[1].has_drained = true;
    bench.attempt(&restart).await.unwrap();
    assert_eq!(cluster.changes(), ["PUT /v1/brokers/1/maintenance"]);
    assert!(cluster.probe(0).await.unwrap().membership.unwrap()[1].drained);

    assert_waiting(
        bench.attempt(&bench.restart(0)).await,
        "still in maintenance",
    );
    bench.attempt(&resume(1)).await.unwrap();
    bench.attempt(&resume(1)).await.unwrap();
    assert_eq!(cluster.changes(), ["DELETE /v1/brokers/1/maintenance"]);
}

#[tokio::test]
async fn half_an_upgrade_can_be_finished_or_undone() {
    let cluster = Cluster::founded(false, 3).await;
    let restart = cluster.bench.restart(1);
    cluster.model().nodes[1].has_drained = true;
    cluster.model().nodes[2].is_behind = true;
    assert!(cluster.probe(1).await.unwrap().view.settled);
    cluster.model().under_replicated = vec!["kafka/orders/3".into()];
    assert_waiting(cluster.bench.attempt(&restart).await, "lack replicas");
    cluster.model().under_replicated.clear();
    cluster.bench.attempt(&restart).await.unwrap();
}

#[tokio::test]
async fn no_broker_is_upgraded_to_a_release_that_would_refuse_its_features() {
    let mut cluster = Cluster::founded(false, 3).await;
    let restart = cluster.bench.restart(1);
    cluster.model().nodes[1].has_drained = true;
    cluster.model().unlicensed = vec!["audit_logging"];
    for (image, is_refused) in [("redpanda:v25.2.1", true), ("redpanda:v25.1.4", false)] {
        let bench = &mut cluster.bench;
        bench.template.image = image.into();
        bench.pool.templates = [(bench.pool.template.clone(), bench.template.clone())].into();
        match (bench.attempt(&restart).await, is_refused) {
            (outcome, true) => assert_refused(outcome, "uses audit_logging with no valid licence"),
            (outcome, false) => drop(outcome.unwrap()),
        }
        assert_eq!(cluster.changes().is_empty(), is_refused);
    }
}

#[tokio::test]
async fn a_restart_waits_while_it_would_do_harm() {
    let mut cluster = Cluster::founded(false, 3).await;
    let restart = cluster.bench.restart(1);
    cluster.model().nodes[1].has_drained = true;
    for risk in [
        "unavailable",
        "full_acks_produce_unavailable",
        "acks1_data_loss",
    ] {
        cluster.model().nodes[1].risks = [(risk, vec!["kafka/orders/3"])].into();
        assert_waiting(cluster.bench.attempt(&restart).await, "kafka/orders/3");
    }
    cluster.model().nodes[1].risks = [("rf1_offline", vec!["kafka/scratch/0"])].into();

    cluster.model().is_old = true;
    cluster.model().under_replicated = vec!["kafka/orders/3".into()];
    assert_waiting(cluster.bench.attempt(&restart).await, "lack replicas");
    cluster.model().is_old = false;

    cluster.model().nodes[2].cluster_uuid = "another".into();
    assert_waiting(cluster.bench.attempt(&restart).await, "different clusters");
    // The controller has not noticed this yet.
    cluster.stop(2).await;
    assert_waiting(cluster.bench.attempt(&restart).await, "the quorum needs");
    let restart_silent = cluster.bench.restart(2);
    assert_waiting(
        cluster.bench.attempt(&restart_silent).await,
        "does not answer",
    );
    cluster.model().nodes[2].is_down = true;
    cluster.bench.attempt(&restart_silent).await.unwrap();
    assert_eq!(cluster.changes(), NOTHING);

    cluster.model().nodes[2].is_removed = true;
    let host = cluster.bench.name(2);
    let joined = cluster.model().join(&host);
    cluster.start(2, joined).await;
    cluster.bench.attempt(&restart).await.unwrap();
}

#[tokio::test]
async fn a_silent_broker_is_mended_unless_the_quorum_shows_that_it_votes() {
    let mut cluster = Cluster::founded(false, 3).await;
    cluster.bench.attempt_to_mend(1).await.unwrap();
    cluster.stop(2).await;
    assert_waiting(cluster.bench.attempt_to_mend(1).await, "the quorum needs");
    cluster.stop(0).await;
    cluster.bench.attempt_to_mend(1).await.unwrap();
    assert_eq!(cluster.changes(), NOTHING);
}

#[tokio::test]
async fn an_old_version_and_a_lone_broker_can_be_restarted() {
    let old = Cluster::founded(false, 3).await;
    old.model().is_old = true;
    old.model().nodes[1].has_drained = true;
    old.bench.attempt(&old.bench.restart(1)).await.unwrap();
    assert_eq!(old.changes(), ["PUT /v1/brokers/1/maintenance"]);

    let lone = Cluster::founded(false, 1).await;
    lone.model().nodes[0].risks = [("unavailable", vec!["redpanda/controller/0"])].into();
    lone.bench.attempt(&lone.bench.restart(0)).await.unwrap();
    assert_eq!(lone.changes(), NOTHING);
}

#[tokio::test]
async fn the_slot_is_taken_from_a_dead_broker_and_not_from_one_only_thought_dead() {
    let mut cluster = Cluster::founded(false, 5).await;
    let restart = cluster.bench.restart(1);
    cluster.model().nodes[4].in_maintenance = true;
    cluster.model().nodes[4].is_down = true;
    assert_waiting(
        cluster.bench.attempt(&restart).await,
        "still in maintenance",
    );
    assert_eq!(cluster.changes(), NOTHING);

    cluster.stop(4).await;
    assert_waiting(cluster.bench.attempt(&restart).await, "handing over");
    let expected = [
        "DELETE /v1/brokers/4/maintenance",
        "PUT /v1/brokers/1/maintenance",
    ];
    assert_eq!(cluster.changes(), expected);
}

#[tokio::test]
async fn a_removal_shows_its_progress_and_ends_only_when_the_broker_is_out() {
    let cluster = Cluster::founded(false, 4).await;
    let attempt = async || cluster.bench.attempt(&remove(3)).await;
    cluster.model().nodes[3].in_maintenance = true;
    assert_waiting(attempt().await, "12 replicas left");
    cluster.model().nodes[3].replicas_left = Some(5);
    assert_waiting(attempt().await, "5 replicas left");

    let progress = "GET /v1/brokers/3/decommission";
    for (fault, words) in [
        (
            Fault::Status(400, "Node 3 is not decommissioning"),
            "has not begun",
        ),
        (Fault::Status(504, "Timeout"), "Timeout"),
        (Fault::Body("{}"), "cannot be read"),
        (Fault::Body(r#"{"finished": false}"#), "is handing over"),
    ] {
        cluster.fail(progress, fault);
        assert_waiting(attempt().await, words);
    }
    for last_word in [
        Fault::Body(r#"{"finished": true}"#),
        Fault::Status(404, "Not found"),
    ] {
        cluster.fail(progress, last_word);
        attempt().await.unwrap();
    }
    cluster.mend();
    cluster.model().nodes[3].is_removed = true;
    attempt().await.unwrap();
    let expected = [
        "DELETE /v1/brokers/3/maintenance",
        "PUT /v1/brokers/3/decommission",
    ];
    assert_eq!(cluster.changes(), expected);
}

#[tokio::test]
async fn a_removal_that_cannot_end_is_refused_and_can_be_called_off() {
    let cluster = Cluster::founded(false, 3).await;
    let bench = &cluster.bench;
    cluster.fail(
        "PUT /v1/brokers/2/decommission",
        Fault::Status(400, "Not in this state"),
    );
    assert_refused(bench.attempt(&remove(2)).await, "Not in this state");
    cluster.mend();

    cluster.model().nodes[2].unplaceable = vec!["kafka/orders/0".into()];
    assert_refused(bench.attempt(&remove(2)).await, "kafka/orders/0");
    bench.attempt(&reinstate(2)).await.unwrap();
    bench.attempt(&reinstate(2)).await.unwrap();
    let expected = [
        "PUT /v1/brokers/2/decommission",
        "PUT /v1/brokers/2/recommission",
    ];
    assert_eq!(cluster.changes(), expected);
}

#[tokio::test]
async fn the_old_id_of_a_wiped_broker_is_retired_and_the_new_one_left_alone() {
    let mut cluster = Cluster::founded(false, 3).await;
    cluster.lose(2).await;
    assert_waiting(cluster.bench.attempt(&remove(1)).await, "the quorum needs");

    let host = cluster.bench.name(2);
    let new_id = cluster.model().join(&host);
    cluster.start(2, new_id).await;
    let probe = cluster.probe(2).await.unwrap();
    assert_eq!(probe.view.id, id(new_id));
    let membership = probe.membership.unwrap().into_iter();
    let at_host = membership.filter(|one| one.broker.as_ref() == Some(&host));
    assert_eq!(
        Vec::from_iter(at_host.map(|one| one.id)),
        [id(2), id(new_id)]
    );

    assert_waiting(cluster.bench.attempt(&remove(2)).await, "replicas left");
    assert_eq!(cluster.changes(), ["PUT /v1/brokers/2/decommission"]);
}

#[tokio::test]
async fn settings_are_applied_or_refused_in_redpandas_words() {
    let cluster = Cluster::founded(false, 3).await;
    let bench = &cluster.bench;
    for (set, words) in [
        (
            json!({"log_retention": 1}),
            "log_retention: Unknown property",
        ),
        (
            json!({"log_retention_ms": "1d"}),
            "log_retention_ms: expected type integer",
        ),
    ] {
        assert_refused(bench.attempt(&configure(set, &[])).await, words);
    }

    let live = configure(json!({"log_retention_ms": 1000}), &["log_retention"]);
    cluster.model().nodes[2].config_lag = 1;
    assert_waiting(bench.attempt(&live).await, "have not reached every broker");
    cluster.model().nodes[2].config_lag = 0;
    bench.attempt(&live).await.unwrap();
    assert!(!cluster.probe(2).await.unwrap().view.needs_restart);

    let at_restart = configure(json!({"rpc_buffer_size": 4096}), &["log_retention_ms"]);
    bench.attempt(&at_restart).await.unwrap();
    assert!(cluster.probe(2).await.unwrap().view.needs_restart);
    assert_eq!(
        json!(cluster.model().properties),
        json!({"rpc_buffer_size": 4096})
    );

    let lone = Cluster::founded(false, 1).await;
    let status = r#"[{"node_id": 0, "restart": false, "config_version": 1, "invalid": ["log_retention_ms"]}]"#;
    lone.fail("GET /v1/cluster_config/status", Fault::Body(status));
    assert_refused(lone.bench.attempt(&live).await, "log_retention_ms invalid");
}

#[tokio::test]
async fn a_passing_failure_or_a_closed_fence_changes_nothing() {
    let cluster = Cluster::founded(false, 5).await;
    cluster.model().nodes[3].replicas_left = Some(1);
    let setting = configure(json!({"log_retention_ms": 1}), &[]);
    for (action, request) in [
        (cluster.bench.restart(1), "PUT /v1/brokers/1/maintenance"),
        (remove(2), "PUT /v1/brokers/2/decommission"),
        (reinstate(3), "PUT /v1/brokers/3/recommission"),
        (setting, "PUT /v1/cluster_config"),
        (resume(4), "DELETE /v1/brokers/4/maintenance"),
    ] {
        cluster.model().nodes[4].in_maintenance = action == resume(4);
        let stale = cluster
            .bench
            .attempt_with(&action, &FixedFence(false))
            .await;
        assert!(matches!(stale, Err(Halt::NotAsked(_))), "{stale:?}");
        for (code, words) in [
            (307, "controller now"),
            (429, "No"),
            (503, "No"),
            (504, "No"),
        ] {
            cluster.fail(request, Fault::Status(code, "No"));
            assert_waiting(cluster.bench.attempt(&action).await, words);
        }
        cluster.mend();
    }
    assert_eq!(cluster.changes(), NOTHING);
}

#[tokio::test]
async fn the_operator_gets_a_user_of_its_own_and_is_never_locked_out_by_a_rotation() {
    let mut cluster = Cluster::founded(true, 3).await;
    let authorize = |shared_key| Action::Authorize {
        accounts: Accounts {
            clients: Vec::new(),
            shared: true,
            shared_key,
        },
    };
    cluster
        .bench
        .secrets
        .operator_passwords
        .push("first".to_owned());
    cluster.bench.attempt(&authorize(None)).await.unwrap();
    assert_eq!(cluster.model().passwords["stretchplane"], "first");
    assert_eq!(
        cluster.model().passwords["admin"],
        cluster.bench.secrets.password
    );

    let key = Some(Revision::default());
    cluster
        .bench
        .secrets
        .operator_passwords
        .push("second".to_owned());
    cluster
        .bench
        .secrets
        .passwords
        .insert(Client::shared_user(key), "for applications".to_owned());
    cluster.fail(
        "PUT /v1/security/users/admin",
        Fault::Status(503, "Not ready"),
    );
    cluster.bench.attempt(&authorize(key)).await.unwrap_err();
    cluster.mend();
    cluster.bench.attempt(&authorize(key)).await.unwrap();
    assert_eq!(
        Vec::from_iter(cluster.model().passwords.values()),
        ["for applications", "second"]
    );
    assert!(cluster.probe(1).await.unwrap().view.healthy);
}

//! What a probe makes of each thing that a broker may answer.

use std::time::Duration;

use super::{Cluster, Fault, Model, Redpanda};
use crate::engine::testing::PATIENCE;
use crate::engine::{Adapter, Error, Reach};
use crate::names::BrokerId;
use crate::plan::{BrokerView, Rules};

#[tokio::test]
async fn reads_a_healthy_broker_over_one_connection_and_reopens_it() {
    for tls in [true, false] {
        let mut cluster = Cluster::founded(tls, 3).await;
        let admin = cluster.admin(1);
        let probe = admin.probe(PATIENCE).await.unwrap();
        let expected = BrokerView {
            cannot_dial: false,
            cannot_read: false,
            has_unsafe_defaults: false,
            replica: None,
            fragile_partition: None,
            database: None,
            id: BrokerId("1".into()),
            cluster_id: cluster.model().nodes[1].cluster_uuid.clone(),
            version: "25.1.3".into(),
            leader: Some(BrokerId("0".into())),
            is_learner: false,
            healthy: true,
            settled: true,
            needs_restart: false,
            under_replicated: false,
            alarms: Vec::new(),
        };
        assert_eq!(probe.view, expected);
        let names = probe.membership.iter().flatten();
        let names: Vec<_> = names.filter_map(|one| one.broker.clone()).collect();
        assert_eq!(names, cluster.bench.pool.peers);

        assert_eq!(admin.probe(PATIENCE).await.unwrap(), probe);
        assert_eq!(cluster.model().connections, 1);
        cluster.stop(1).await;
        cluster.start(1, 1).await;
        assert_eq!(admin.probe(PATIENCE).await.unwrap(), probe);
    }
}

#[tokio::test]
async fn reports_the_state_of_the_broker_and_its_cluster() {
    type Case = (&'static str, fn(&mut Model), fn(&BrokerView) -> bool);
    let cases: [Case; 10] = [
        (
            "no controller",
            |it| it.controller = None,
            |view| !view.healthy && view.leader.is_none(),
        ),
        (
            "taken for down",
            |it| it.nodes[1].is_down = true,
            |view| !view.healthy,
        ),
        (
            "removed",
            |it| it.nodes[1].is_removed = true,
            |view| !view.healthy,
        ),
        (
            "another is down",
            |it| it.nodes[2].is_down = true,
            |view| view.healthy,
        ),
        (
            "drained",
            |it| it.nodes[1].in_maintenance = true,
            |view| view.healthy && !view.settled,
        ),
        (
            "recovering",
            |it| it.nodes[1].load_to_reclaim = 40,
            |view| view.healthy && !view.settled,
        ),
        (
            "stale settings",
            |it| it.nodes[1].needs_restart = true,
            |view| view.needs_restart,
        ),
        (
            "another's stale settings",
            |it| it.nodes[2].needs_restart = true,
            |view| !view.needs_restart,
        ),
        (
            "lagging partitions",
            |it| it.under_replicated = vec!["kafka/orders/0".into()],
            |view| view.healthy && view.under_replicated,
        ),
        (
            "an old version",
            |it| it.is_old = true,
            |view| view.healthy && view.settled && view.version.is_empty(),
        ),
    ];
    for (case, change, holds) in cases {
        let cluster = Cluster::founded(false, 3).await;
        change(&mut cluster.model());
        let probe = cluster.probe(1).await.unwrap();
        assert!(holds(&probe.view), "{case}: {probe:?}");
        assert_eq!(probe.membership.is_some(), probe.view.healthy, "{case}");
    }
}

#[tokio::test]
async fn a_broker_stays_healthy_while_a_lost_region_holds_up_its_health_report() {
    let cluster = Cluster::founded(false, 3).await;
    let admin = cluster.admin(1);
    let before = admin.probe(PATIENCE).await.unwrap().view;
    cluster.model().awaits_health = true;
    // The one gives up on the report, and the other gets it with nothing in it.
    for within in [Duration::from_secs(4), PATIENCE] {
        let probe = admin.probe(within).await.unwrap();
        assert_eq!(
            probe.view,
            BrokerView {
                settled: false,
                ..before.clone()
            }
        );
        assert_eq!(probe.membership, None);
    }
    let unknown = cluster
        .admin(1)
        .probe(Duration::from_secs(4))
        .await
        .unwrap()
        .view;
    assert!(unknown.healthy && unknown.under_replicated, "{unknown:?}");

    cluster.model().controller = None;
    assert!(!admin.probe(PATIENCE).await.unwrap().view.healthy);
}

#[tokio::test]
async fn a_disk_that_makes_redpanda_refuse_producers_is_an_alarm() {
    let cluster = Cluster::founded(false, 3).await;
    cluster.model().nodes[2].used_bytes = 6 << 30;
    let alarms = cluster.probe(0).await.unwrap().view.alarms;
    assert_eq!(alarms, ["low_disk_space [2]"]);
    assert!(Redpanda.explain_alarm(&alarms[0]).is_some());

    (cluster.model().properties).insert("storage_min_free_bytes".into(), (512 << 20).into());
    assert_eq!(cluster.probe(0).await.unwrap().view.alarms, [""; 0]);
}

#[tokio::test]
async fn says_which_brokers_are_being_decommissioned() {
    let cluster = Cluster::founded(false, 3).await;
    cluster.model().nodes[2].replicas_left = Some(5);
    let membership = cluster.probe(0).await.unwrap().membership.unwrap();
    let leaving = Vec::from_iter(membership.iter().map(|known| known.leaving));
    assert_eq!(leaving, [false, false, true]);
}

#[tokio::test]
async fn raises_what_redpanda_has_raised() {
    let cluster = Cluster::founded(false, 1).await;
    let health = r#"{"controller_id": 0, "high_disk_usage_nodes": [2, 0]}"#;
    cluster.fail("GET /v1/cluster/health_overview", Fault::Body(health));
    let view = cluster.probe(0).await.unwrap().view;
    assert_eq!(view.alarms, ["high_disk_usage_nodes [0, 2]"]);
    assert!(view.healthy);
}

#[tokio::test]
async fn a_booting_broker_is_not_up_although_it_answers_200() {
    let cluster = Cluster::founded(false, 1).await;
    cluster.model().nodes[0].is_booting = true;
    let error = cluster.probe(0).await.unwrap_err().to_string();
    assert!(error.contains("booting"), "{error}");
}

#[tokio::test]
async fn a_failed_or_partial_answer_is_never_taken_for_the_membership() {
    let cluster = Cluster::founded(false, 3).await;
    let admin = cluster.admin(0);
    for (request, fault) in [
        ("GET /v1/brokers", Fault::Status(429, "Too many requests")),
        ("GET /v1/brokers", Fault::Status(503, "No health report")),
        ("GET /v1/brokers", Fault::Status(504, "Timeout")),
        ("GET /v1/brokers", Fault::Status(307, "")),
        ("GET /v1/brokers", Fault::Body("[]")),
        (
            "GET /v1/brokers",
            Fault::Body(r#"[{"node_id": 0, "membership_status": "active"}]"#),
        ),
        ("GET /v1/brokers", Fault::Body("<html>")),
        ("GET /v1/brokers", Fault::Flood),
        ("GET /v1/brokers", Fault::Stall),
        (
            "GET /v1/partitions/redpanda/controller/0",
            Fault::Body("{}"),
        ),
        (
            "GET /v1/cluster_config/status",
            Fault::Status(503, "Not ready"),
        ),
    ] {
        cluster.fail(request, fault);
        let probe = admin.probe(Duration::from_secs(2)).await.unwrap();
        let is_unknown = !probe.view.settled && probe.membership.is_none();
        assert!(is_unknown, "{request} {fault:?}: {probe:?}");

        cluster.mend();
        let probe = admin.probe(PATIENCE).await.unwrap();
        assert!(probe.membership.is_some(), "after {request} {fault:?}");
    }
}

#[tokio::test]
async fn says_why_a_broker_could_not_be_identified() {
    let cluster = Cluster::founded(true, 1).await;
    for (fault, within, words) in [
        (
            Fault::Stall,
            Duration::from_millis(300),
            "did not answer in time",
        ),
        (Fault::Flood, PATIENCE, "too long"),
        (Fault::Body("{}"), PATIENCE, "has not joined"),
        (Fault::Status(429, "Slow down"), PATIENCE, "Slow down"),
    ] {
        cluster.fail("GET /v1/node_config", fault);
        let error = cluster
            .admin(0)
            .probe(within)
            .await
            .unwrap_err()
            .to_string();
        assert!(error.contains(words), "{fault:?}: {error}");
    }
    cluster.mend();

    cluster.model().passwords.clear();
    let error = cluster.probe(0).await.unwrap_err().to_string();
    assert!(error.contains("Unauthorized"), "{error}");

    let other_engine = crate::credentials::fresh_secrets(cluster.bench.site.shape).unwrap();
    let reach = Reach::new(cluster.bench.site.clone(), &other_engine).unwrap();
    let probe = Redpanda
        .admin(reach.link(&cluster.bench.name(0)))
        .probe(PATIENCE)
        .await;
    assert!(matches!(probe, Err(Error::Unreachable(_))), "{probe:?}");
}

#[tokio::test]
async fn the_controller_tells_of_topics_with_too_few_replicas() {
    let cluster = Cluster::founded(false, 3).await;
    cluster.model().partitions = vec![vec![0, 1, 2], vec![1]];
    let view = cluster.probe(0).await.unwrap().view;
    assert_eq!(
        (view.has_unsafe_defaults, view.fragile_partition.as_deref()),
        (true, Some("kafka/orders/1"))
    );

    cluster.model().partitions.pop();
    cluster
        .model()
        .properties
        .insert("default_topic_replications".into(), 3.into());
    let view = cluster.probe(0).await.unwrap().view;
    assert_eq!(
        (view.has_unsafe_defaults, view.fragile_partition),
        (false, None)
    );
}

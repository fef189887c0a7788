//! Settings, rollouts, scaling, moving, and new CAs, all under a client that commits.

use anyhow::ensure;
use serde_json::json;

use super::{WHOLE, founded, moves_from, run};
use crate::lab::{self, Lab, PATIENCE, Result, Test, condition, eventually};

pub fn tests() -> Vec<Test> {
    lab::tests![
        settings_are_reloaded_or_rolled_or_refused_and_a_new_image_rolls,
        brokers_are_replaced_and_moved_and_a_logical_slot_follows_the_primary,
    ]
}

async fn settings_are_reloaded_or_rolled_or_refused_and_a_new_image_rolls(lab: Lab) -> Result {
    let world = lab.world().await?;
    let east = &world["east"];
    let mut orders = founded(&world, |spec| {
        spec["resources"]["limits"] = json!({"memory": "512Mi"});
        spec["podTemplate"] = json!({"securityContext": {
            "runAsUser": 12345, "runAsNonRoot": true, "fsGroup": 54321, "seccompProfile": {"type": "RuntimeDefault"},
        }});
    })
    .await?;
    let app = orders.application(east, None).await?;
    assert_eq!(app.query("show shared_buffers").await?, ["128MB"]);
    let (commits, containers) = (app.keep_committing().await?, orders.containers().await?);

    for (config, words) in [
        (
            json!({"work_mem": "plenty"}),
            "invalid value for parameter \\\"work_mem\\\"",
        ),
        (
            json!({"work_meme": "8MB"}),
            "unrecognized configuration parameter \\\"work_meme\\\"",
        ),
        (
            json!({"shared_preload_libraries": ["no_such"]}),
            "could not access file \\\"no_such\\\"",
        ),
        (
            json!({"session_preload_libraries": "plpgsql, no such"}),
            "no session could begin",
        ),
        (
            json!({"shared_buffers": "1GB"}),
            "a broker's limit is 512 MiB",
        ),
    ] {
        orders.spec["config"] = config;
        orders.apply(east).await?;
        eventually(words, PATIENCE, async || {
            let stall = condition(&orders.copy(east).await?, "Stalled").to_string();
            ensure!(stall.contains(words), "{stall}");
            Ok(())
        })
        .await?;
    }
    orders.spec["config"] = json!({"work_mem": "'8MB'", "session_preload_libraries": ["plpgsql"], "app.motto": "it's\nfsync = off"});
    orders.apply(east).await?;
    orders.reaches(east, WHOLE).await?;
    assert_eq!(
        app.query("show work_mem; show app.motto; show fsync")
            .await?,
        ["8MB", "it's\nfsync = off", "on"]
    );
    assert_eq!(orders.containers().await?, containers);

    // This passes its trial, and then lets no session begin in any broker, not even the manager's.
    orders.spec["config"] = json!({"post_auth_delay": 600});
    orders.apply(east).await?;
    orders.reaches(east, "Available=False").await?;
    orders.spec["config"] = json!({});
    orders.apply(east).await?;
    orders.reaches(east, WHOLE).await?;

    for connections in [150, 60] {
        orders.spec["config"] = json!({"max_connections": connections});
        orders.apply(east).await?;
        orders.reaches(east, WHOLE).await?;
        for node in &world.nodes {
            let mut direct = app.clone();
            direct.address = orders.pods(node).await?[0]["status"]["podIP"]
                .as_str()
                .unwrap_or_default()
                .parse()?;
            assert_eq!(
                direct.query("show max_connections").await?,
                [connections.to_string()],
                "in {}",
                node.name
            );
        }
    }

    let image = orders.spec["image"].as_str().unwrap_or_default().to_owned();
    orders.spec["image"] = json!("localhost/postgres:19.1");
    orders.apply(east).await?;
    orders
        .reaches(east, "Stalled=True/UnsupportedVersion")
        .await?;
    orders.spec["image"] = json!(format!("{image}-1"));
    let foreseen = orders.plan(east).await?;
    ensure!(
        foreseen.matches("restarting orders-").count() == 3
            && foreseen.contains("is the last to be restarted"),
        "{foreseen}"
    );
    let before = orders.containers().await?;
    orders.apply(east).await?;
    orders.reaches(east, WHOLE).await?;
    ensure!(
        orders
            .containers()
            .await?
            .iter()
            .all(|(name, id)| before[name] != *id)
    );

    let history = run(&orders, east, "history NAME").await?;
    ensure!(!history.contains("failing over"), "{history}");
    app.has_all(&commits.stop().await?).await
}

async fn brokers_are_replaced_and_moved_and_a_logical_slot_follows_the_primary(lab: Lab) -> Result {
    let world = lab.world().await?;
    let east = &world["east"];
    let mut orders = founded(&world, |spec| {
        spec["clients"] = json!([{"name": "admin", "admin": true}])
    })
    .await?;
    let (app, admin) = (
        orders.application(east, None).await?,
        orders.application(east, Some("admin")).await?,
    );
    let commits = app.keep_committing().await?;
    let has_slots = admin
        .query("select current_setting('server_version_num')::int >= 170000")
        .await?
        == ["t"];
    let changes = "select data from pg_logical_slot_get_changes('feed', null, null) where data like '%INSERT%'";
    if has_slots {
        admin.query("select pg_create_logical_replication_slot('feed', 'test_decoding', failover => true)").await?;
        eventually("the standbys to have the slot", PATIENCE * 2, async || {
            admin.query(changes).await?;
            for node in &world.nodes {
                let mut direct = admin.clone();
                direct.address = orders.pods(node).await?[0]["status"]["podIP"].as_str().unwrap_or_default().parse()?;
                ensure!(direct.query("select not temporary from pg_replication_slots where slot_name = 'feed'").await? == ["t"]);
            }
            Ok(())
        })
        .await?;
        admin
            .query("create table events as select 'before the failover' as what")
            .await?;
    }

    // The primary's disk is replaced.
    let (first, pod) = orders.primary(east).await?;
    first
        .wipe_volume(
            &world.namespace,
            pod["metadata"]["name"].as_str().unwrap_or_default(),
        )
        .await?;
    let second = moves_from(&orders, first, east).await?;
    if has_slots {
        let found = admin.query(changes).await?;
        ensure!(
            found.iter().any(|it| it.contains("before the failover")),
            "{found:?}"
        );
    }
    orders.reaches(east, WHOLE).await?;

    // Its pool is renamed, which replaces its broker, and another member gets a second.
    let preferred = world.others(second)[0];
    for pool in orders.spec["pools"].as_array_mut().into_iter().flatten() {
        if pool["member"] == *second.name {
            pool["name"] = json!("moved");
        } else if pool["member"] == *preferred.name {
            pool["replicas"] = json!(2);
        }
    }
    orders.spec["preferredLeaders"] = json!([preferred.name.to_string()]);
    orders.apply(east).await?;
    let consume = async {
        loop {
            let _ = admin.query(changes).await;
            tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        }
    };
    let moved = eventually("the primary to be at home", PATIENCE * 5, async || {
        let status = orders.reaches(east, WHOLE).await?;
        ensure!(orders.primary(east).await?.0.name == preferred.name);
        let brokers = status["brokers"].as_array().cloned().unwrap_or_default();
        let synchronous = brokers
            .iter()
            .filter(|it| it["isSynchronous"] == true)
            .count();
        ensure!((brokers.len(), synchronous) == (4, 2), "{status}");
        Ok(())
    });
    tokio::select! {
        moved = moved => moved?,
        () = consume => {}
    }
    if has_slots {
        // This fails unless each switchover has waited for the slot.
        admin
            .query("select pg_drop_replication_slot('feed')")
            .await?;
    }
    app.has_all(&commits.stop().await?).await?;

    run(&orders, east, "rotate NAME --ca").await?;
    let commits = orders
        .application(east, None)
        .await?
        .keep_committing()
        .await?;
    run(&orders, east, "rotate NAME --ca --drop-old --yes").await?;
    orders.reaches(east, WHOLE).await?;
    ensure!(
        app.connect().await.is_err(),
        "the old CA still vouches for the server"
    );
    orders
        .application(east, None)
        .await?
        .has_all(&commits.stop().await?)
        .await
}

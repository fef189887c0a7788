//! A member that is lost is told from one whose operator is only away. `make bench` has the times.

use std::time::Duration;

use anyhow::{Context, ensure};

use crate::lab::full::OPERATOR_NAMESPACE;
use crate::lab::{self, Lab, PATIENCE, Result, Test, eventually};

const VERDICT: &str = "north and its brokers have fallen silent";

pub fn tests() -> Vec<Test> {
    lab::tests![only_a_member_whose_brokers_are_silent_too_is_given_up_early]
}

async fn only_a_member_whose_brokers_are_silent_too_is_given_up_early(lab: Lab) -> Result {
    let world = lab.world().await?;
    let (east, north, orders) = (&world["east"], &world["north"], world.etcd("orders"));
    orders.apply(east).await?;
    orders.ready().await?;

    for leader in [north, east] {
        world.let_lead(leader).await?;
        let paused = orders.holds_still_through(north.pause_api_server(Duration::from_secs(3)));
        (paused.await).with_context(|| format!("a pause, while {} led", leader.name))?;
        world.let_lead(leader).await?;
        let restarted = orders.holds_still_through(world.restart_operator(north));
        (restarted.await).with_context(|| format!("a restart, while {} led", leader.name))?;
    }

    let verdicts = async || {
        let active = "--selector=stretchplane.dev/active=true";
        let log = east
            .kubectl(&["logs", active, "--tail=-1", "-n", OPERATOR_NAMESPACE])
            .await?;
        anyhow::Ok(log.matches(VERDICT).count())
    };
    let before = verdicts().await?;
    world.isolate(north).await?;
    orders
        .reaches(east, "Available=True Degraded=True/ClusterUnreachable")
        .await?;
    assert_eq!(verdicts().await?, before + 1);
    eventually(
        "north's broker to leave the Service",
        PATIENCE,
        async || {
            ensure!(orders.served_in(east).await?.len() == 2);
            Ok(())
        },
    )
    .await?;
    world.heal().await?;
    orders.ready().await.map(drop)
}

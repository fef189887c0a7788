//! Random faults and changes on real clusters, under clients that never stop.
//!
//! `faults`, `changes` and `disasters` disturb, `clients` and `lookout` observe, and `judge`, `keys` and `lookout` say
//! whether a promise was broken. A failure leaves `story.txt` in the test's folder.

mod bank;
mod changes;
mod clients;
mod disasters;
mod faults;
mod judge;
mod keys;
mod lookout;
mod messages;
mod postgres;
mod story;
mod wire;

use std::time::Duration;

use anyhow::{Context, ensure};
use parking_lot::Mutex;
use rand::SeedableRng;
use rand::rngs::StdRng;
use serde_json::json;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use self::clients::Clients;
use self::lookout::Lookout;
use self::story::Story;
use crate::lab::full::{Stretch, World};
use crate::lab::{self, Lab, PATIENCE, Result, Run, Test, eventually, is_in_state, tools};
use crate::recovery::archived;

/// A container that was killed again and again waits up to five minutes for its kubelet.
const TIME_TO_RECOVER: Duration = Duration::from_mins(8);
const CLIENT: &str = "app";

pub fn tests() -> Vec<Test> {
    let setting = |name, usual| lab::setting(name).map(|it| it.unwrap_or(usual));
    let engines = [
        ("no_promise_is_broken", false),
        ("postgres::no_commit_is_lost", true),
    ];
    Vec::from(engines.map(|(name, is_postgres)| {
        let (seed, minutes) = (
            setting("STRETCHPLANE_SEED", 1),
            setting("STRETCHPLANE_MINUTES", 2),
        );
        let length = Duration::from_mins(*minutes.as_ref().unwrap_or(&0));
        let test = Test::new(&format!("{}::{name}", module_path!()), async move |lab| {
            let (seed, length) = (seed?, minutes.and(Ok(length))?);
            match is_postgres {
                true => postgres::no_commit_is_lost(lab, seed, length).await,
                false => no_promise_is_broken(lab, seed, length).await,
            }
        });
        test.longer_by(length * 2 + TIME_TO_RECOVER * 2)
    }))
}

/// What all the parts of a run share.
struct Chaos<'a> {
    world: &'a World,
    /// Its spec is the one that was founded.
    orders: Stretch<'a>,
    story: Story,
    sight: Mutex<lookout::Sight>,
    seed: u64,
    /// No fault or change begins after this.
    calm: Mutex<Instant>,
}

impl<'a> Chaos<'a> {
    fn new(orders: Stretch<'a>, seed: u64, length: Duration) -> Self {
        Self {
            world: orders.world,
            orders,
            story: Story::default(),
            sight: Mutex::default(),
            seed,
            calm: Mutex::new(Instant::now() + length),
        }
    }

    async fn end(&self, lab: &Lab, outcome: Result) -> Result {
        eprintln!("{}", self.story.tally());
        self.story.write(lab, &self.world.timeline)?;
        faults::end_all(self).await?;
        outcome.with_context(|| format!("with the seed {}; read story.txt", self.seed))
    }

    /// Each source of trouble has its own, so that a seed gives the same choices whatever their timing.
    fn dice(&self, source: u64) -> StdRng {
        StdRng::seed_from_u64(self.seed << 8 | source)
    }

    /// False once it is time for calm.
    async fn pause(&self, seconds: u64) -> bool {
        let calm = *self.calm.lock();
        sleep_until(calm.min(Instant::now() + Duration::from_secs(seconds))).await;
        Instant::now() < calm
    }
}

async fn no_promise_is_broken(lab: Lab, seed: u64, length: Duration) -> Result {
    let world = lab.world().await?;
    let (s3, mut orders) = (world.store().await?, world.etcd("orders"));
    orders.spec["image"] = json!(world.add_etcd(&tools::older("etcd-newer", "etcd")?).await?);
    orders.spec["backup"] = s3.at("orders");
    orders.spec["config"] = json!({"quota-backend-bytes": "64Mi"});
    // Newer etcd lets only an admin compact.
    orders.spec["clients"] = json!([{"name": CLIENT, "admin": true}]);
    orders.spec["preferredLeaders"] = json!(["north"]);
    orders.apply(&world["east"]).await?;
    orders
        .reaches(&world["east"], "Ready=True BackedUp=True")
        .await?;

    let chaos = Chaos::new(orders, seed, length);
    let storms = async {
        run(&chaos).await?;
        *chaos.calm.lock() = Instant::now() + length / 2;
        the_data_outlives_disasters(&chaos).await
    };
    let outcome = tokio::select! {
        outcome = storms => outcome,
        Err(broken) = keys::stay_shut_out(&chaos) => Err(broken),
    };
    chaos.end(&lab, outcome).await
}

async fn run(chaos: &Chaos<'_>) -> Result {
    let (clients, stop) = (Clients::new(chaos), CancellationToken::new());
    let storm = async {
        tokio::try_join!(
            faults::of_clusters(chaos),
            faults::of_processes(chaos),
            changes::make(chaos, &clients)
        )?;
        chaos.story.tell("the faults have stopped");
        becomes_ready(chaos).await?;
        if changes::drop_old_authorities(chaos).await {
            becomes_ready(chaos).await?;
        }
        stop.cancel();
        anyhow::Ok(())
    };
    let history = tokio::select! {
        done = async { tokio::try_join!(storm, clients.run(&stop)) } => done?.1,
        Err(broken) = Lookout::new(chaos).run() => return Err(broken),
    };
    judge::check(&history)?;
    judge::check_that_it_can_fail(&history)?;
    comes_to_rest(chaos).await?;
    eprintln!("{}", history.tally());
    Ok(())
}

async fn becomes_ready(chaos: &Chaos<'_>) -> Result {
    let has_backups = chaos.orders.spec["backup"].is_object();
    let state = if has_backups {
        "Ready=True BackedUp=True"
    } else {
        "Ready=True"
    };
    eventually("it to be Ready again", TIME_TO_RECOVER, async || {
        for node in &chaos.world.nodes {
            let copy = chaos.orders.copy(node).await?;
            let status = &copy["status"];
            let is_current = status["observedGeneration"] == copy["metadata"]["generation"];
            ensure!(
                is_current && is_in_state(status, state),
                "in {} it is {status}",
                node.name
            );
        }
        Ok(())
    })
    .await
}

async fn comes_to_rest(chaos: &Chaos<'_>) -> Result {
    eventually(
        "a spell in which no status changes",
        PATIENCE * 2,
        async || {
            let timeline = chaos.world.timeline.from_now();
            sleep(Duration::from_secs(10)).await;
            ensure!(
                timeline.changes().is_empty(),
                "it had {:?}",
                timeline.changes().pop()
            );
            Ok(())
        },
    )
    .await
}

async fn the_data_outlives_disasters(chaos: &Chaos<'_>) -> Result {
    let (orders, east) = (&chaos.orders, &chaos.world["east"]);
    let (live, revision) = orders.named_client(east, CLIENT).await?.dump("/").await?;
    archived(orders, east, revision).await?;
    let storm = async {
        tokio::try_join!(
            faults::of_clusters(chaos),
            faults::of_processes(chaos),
            disasters::strike(chaos)
        )?;
        chaos.story.tell("the disasters have stopped");
        becomes_ready(chaos).await?;
        east.stretchplane()
            .args(["restore", &orders.key(), "--latest", "--yes"])
            .run()
            .await
    };
    tokio::select! {
        done = storm => done?,
        never = disasters::recover_when_stalled(chaos) => match never {},
        Err(error) = Lookout::new(chaos).without_judging() => return Err(error),
    };
    let (restored, _) = orders.named_client(east, CLIENT).await?.dump("/").await?;
    ensure!(
        restored == live,
        "the engine had {live}, and now has {restored}"
    );
    Ok(())
}

//! A PostgreSQL of 2 GB with `spec.backup`.

use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use parking_lot::Mutex;
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::by_script::Script;
use crate::lab::full::{Application, Node, Stretch};
use crate::lab::{Lab, PATIENCE, Result, Run, S3, Seeder, Targets, eventually, timed};
use crate::{ROUNDS, delete, judge_rates, moving_in, rate};

const FOLDER: &str = "large";
/// `pgbench`'s scales, and what they come to.
const SIZES: [(u32, &str); 2] = [(13, "200 MB"), (130, "2 GB")];
const LONG_ROUNDS: usize = 3;
const WRITING_TIME: Duration = Duration::from_secs(60);

struct Scene<'a> {
    orders: Stretch<'a>,
    east: &'a Node,
    admin: Application,
    s3: S3,
}

pub async fn measure(
    lab: &Lab,
    mut orders: Stretch<'_>,
    runs: impl Fn(&str) -> bool,
    targets: &mut Targets,
) -> Result {
    let world = orders.world;
    let (s3, east) = (world.store().await?, &world["east"]);
    orders.spec["backup"] = s3.in_plain_http(FOLDER);
    // A verification would run beside whatever is being timed.
    orders.spec["backup"]["verifySchedule"] = json!("");
    orders.apply(east).await?;
    let admin = orders.application(east, Some("admin")).await?;
    let scene = Scene {
        orders,
        east,
        admin,
        s3,
    };

    for (scale, size) in SIZES {
        let arguments = [
            "--initialize",
            "--init-steps=dtGvp",
            &format!("--scale={scale}"),
            &scene.admin.secret["uri"],
        ];
        scene
            .admin
            .program("pgbench")?
            .args(arguments)
            .run()
            .await?;
        scene.settle().await?;
        scene.run("backup now").await?;
        let restoring = Seeder::new(lab, &scene.s3, FOLDER)?
            .restore(&json!("Latest"))
            .await?
            .peak_memory as f64;
        let (node, agent) = scene.agent().await?;
        let archiving = node.peak_memory(&agent).await?;
        let figure = format!(
            "the agent at {size}: {archiving:.0} MiB to archive, {restoring} MiB to restore; at most 64"
        );
        targets.judge(figure, archiving.max(restoring) <= 64.0);
    }
    if runs("archiving") {
        scene.lag(targets).await?;
        scene.burden(targets).await?;
    }

    let (script, mut times) = (Script::new(lab, &scene.s3), [(); 4].map(|()| Vec::new()));
    let [our_backups, their_backups, our_restores, their_restores] = &mut times;
    for _ in 0..if runs("snapshot") { LONG_ROUNDS } else { 1 } {
        scene.settle().await?;
        their_backups.push(timed(script.back_up(&scene.standby().await?)).await?);
        scene.settle().await?;
        our_backups.push(timed(scene.run("backup now")).await?);
    }
    for _ in (0..LONG_ROUNDS).filter(|_| runs("restore")) {
        scene.settle().await?;
        let began = Instant::now();
        let servers = script.restore().await?;
        their_restores.push(began.elapsed());
        drop(servers);
        scene.settle().await?;
        our_restores.push(scene.restore().await?);
        scene.settle().await?;
        scene.run("prune --yes").await?;
    }
    let [our_backups, their_backups, our_restores, their_restores] = times;
    if runs("snapshot") {
        targets.compare(
            "a base backup, against one by hand",
            our_backups,
            their_backups,
            1.0,
        );
    }
    if runs("restore") {
        targets.compare(
            "a restore, against a script",
            our_restores,
            their_restores,
            1.2,
        );
    }
    delete(&scene.orders).await?;
    if runs("import") {
        moving_in::measure(world, &script.restore().await?, targets).await?;
    }
    Ok(())
}

impl Scene<'_> {
    async fn run(&self, line: &str) -> Result<String> {
        self.east
            .stretchplane()
            .args(line.split(' '))
            .arg(self.orders.key())
            .run()
            .await
    }

    /// Until the store has all the WAL, and nothing is left to be written to a disk.
    async fn settle(&self) -> Result {
        eventually("it to be whole", PATIENCE * 5, async || {
            self.orders
                .reaches(self.east, "Ready=True BackedUp=True")
                .await
        })
        .await?;
        self.admin.query("checkpoint").await?;
        self.until_archived().await?;
        Ok(tokio::task::spawn_blocking(rustix::fs::sync).await?)
    }

    async fn until_archived(&self) -> Result {
        let offset = self
            .admin
            .query("select pg_current_wal_flush_lsn() - '0/0'")
            .await?
            .concat()
            .parse()?;
        eventually("the store to catch up", PATIENCE * 3, async || {
            ensure!(self.s3.last_revision(FOLDER).await? >= offset);
            Ok(())
        })
        .await
    }

    async fn agent(&self) -> Result<(&Node, Value)> {
        let world = self.orders.world;
        for node in &world.nodes {
            let arguments = [
                "--namespace",
                &world.namespace,
                "get",
                "pods",
                "--output=json",
                "--selector=stretchplane.dev/agent=archive",
            ];
            let pods: Value = serde_json::from_str(&node.kubectl(&arguments).await?)?;
            if let Some(pod) = pods["items"].get(0) {
                return Ok((node, pod.clone()));
            }
        }
        anyhow::bail!("there is no agent")
    }

    /// The URI of one, for an admin.
    async fn standby(&self) -> Result<String> {
        let node = self
            .orders
            .world
            .others(self.orders.primary(self.east).await?.0)[0];
        let pod = node
            .get(
                "pods",
                &self.orders.world.namespace,
                &format!("{}-{}-0", self.orders.name, node.name),
            )
            .await?;
        let address = pod["status"]["podIP"]
            .as_str()
            .context("it has no address")?;
        Ok(format!(
            "postgresql://admin:{}@{address}/?sslmode=require",
            self.admin.secret["password"]
        ))
    }

    async fn lag(&self, targets: &mut Targets) -> Result {
        let (session, acknowledged, began) = (
            self.admin.session().await?,
            Mutex::new(Vec::new()),
            Instant::now(),
        );
        let mut pgbench = self.admin.program("pgbench")?;
        pgbench.args([
            "--client=8",
            &format!("--time={}", WRITING_TIME.as_secs()),
            &self.admin.secret["uri"],
        ]);
        // All that was written before a commit is acknowledged with it.
        let note = async {
            while began.elapsed() < WRITING_TIME {
                let offset = session
                    .query("select pg_logical_emit_message(true, 'lag', '') - '0/0'")
                    .await?;
                acknowledged
                    .lock()
                    .push((offset.concat().parse()?, Instant::now()));
                sleep(Duration::from_millis(20)).await;
            }
            anyhow::Ok(())
        };
        let (_, (), lag) = tokio::try_join!(
            pgbench.run(),
            note,
            self.s3.lag(FOLDER, &acknowledged, WRITING_TIME)
        )?;
        let figure = format!(
            "the oldest commit that cannot be restored: {lag:.1?} at the 99th percentile; at most 3 s"
        );
        targets.judge(figure, lag <= Duration::from_secs(3));
        Ok(())
    }

    /// The store is frozen for the rounds without archiving, and the agent then reads no WAL.
    async fn burden(&self, targets: &mut Targets) -> Result {
        let mut rates = [Vec::new(), Vec::new()];
        for _ in 0..ROUNDS {
            for (signal, rates) in [Signal::CONT, Signal::STOP].into_iter().zip(&mut rates) {
                self.settle().await?;
                self.s3.process().signal(signal);
                rates.push(rate(self.admin.program("pgbench")?, &self.admin.secret["uri"]).await?);
                self.s3.process().thaw();
            }
        }
        judge_rates(
            "pgbench with archiving, against without",
            rates,
            0.9,
            targets,
        );
        Ok(())
    }

    /// From the command until the restored engine has taken a commit through its Service.
    async fn restore(&self) -> Result<Duration> {
        self.run("backup now").await?;
        self.settle().await?;
        let (old, began) = (self.admin.session().await?, Instant::now());
        let served = async {
            while old.query("select pg_sleep(1)").await.is_ok() {}
            eventually("a commit", PATIENCE * 3, async || {
                self.admin
                    .query("select pg_logical_emit_message(true, 'restored', '')")
                    .await
            })
            .await?;
            Ok(began.elapsed())
        };
        Ok(tokio::try_join!(self.run("restore --latest --yes"), served)?.1)
    }
}

//! The story of a PostgreSQL.

use anyhow::ensure;
use serde_json::json;

use crate::lab::full::{Application, Node, Stretch, World};
use crate::lab::{Lab, PATIENCE, Result, Run, eventually};
use crate::narrator::Narrator;

pub async fn tell(lab: &Lab, world: &World, say: &mut Narrator, is_kept: bool) -> Result {
    let doomed = world.settled().await?;
    let (lost, witness) = (&doomed.name, world.others(doomed)[0]);
    let mut orders = world.postgres("orders").await?;
    orders.spec["preferredLeaders"] = json!([lost.to_string()]);
    orders.spec["backup"] = world.store().await?.at("orders");
    orders.apply(doomed).await?;
    eventually(
        "the primary to be where it is preferred",
        PATIENCE,
        async || {
            ensure!(orders.primary(witness).await?.0.name == *lost);
            Ok(())
        },
    )
    .await?;
    orders
        .reaches(witness, "Ready=True FaultTolerant=True")
        .await?;
    say.done(format!(
        "Applied one StretchCluster in {lost}, which has its primary; it is Ready in all three"
    ));

    let app = orders.application(witness, None).await?;
    app.program("pgbench")?
        .args(["--initialize", "--quiet", &app.secret["uri"]])
        .run()
        .await?;
    let mut pgbench = app.program("pgbench")?;
    pgbench.args([
        "--no-vacuum",
        "--client=4",
        "--time=600",
        "--progress=1",
        &app.secret["uri"],
    ]);
    let (pgbench, commits) = (
        lab.spawn("pgbench", &mut pgbench)?,
        app.keep_committing().await?,
    );
    let progress = pgbench.logged("progress: 5.0 s").await?;
    say.done(format!(
        "Started pgbench in {}, and a client that notes each of its commits",
        witness.name
    ));
    say.show(progress.lines().last().unwrap_or_default());

    doomed.kill().await?;
    say.done(format!(
        "Killed {lost}: its API server, its operators and the primary"
    ));
    orders
        .reaches(witness, "Available=True Degraded=True/ClusterUnreachable")
        .await?;
    app.query("create table after_the_loss ()").await?;
    say.done(format!(
        "The primary is in {} now, and commits",
        orders.primary(witness).await?.0.name
    ));
    let screen = witness.stretchplane().arg("status").attempt().await?.stdout;
    say.show(&format!(
        "$ stretchplane status --context {}\n{screen}",
        witness.name
    ));

    let commits = commits.stop().await?;
    pgbench.kill();
    app.has_all(&commits).await?;
    let balance = "select count(*), sum(delta) = (select sum(abalance) from pgbench_accounts) from pgbench_history";
    let balance = app.query(balance).await?.concat();
    ensure!(balance.ends_with("|t"), "pgbench's accounts do not balance");
    say.done("Looked for every commit on the new primary");
    say.show(&format!(
        "{} commits acknowledged, none lost; at most {:.1} s between two\npgbench's {} transactions balance",
        commits.acknowledged.len(),
        commits.longest_gap().as_secs_f64(),
        balance.trim_end_matches("|t"),
    ));

    doomed.boot().await?;
    orders.ready().await?;
    say.done(format!(
        "Booted {lost} again; the old primary follows, and Ready is back in all three"
    ));
    get_a_table_back(say, &orders, &app, witness).await?;
    if is_kept {
        // The S3 server ends with this process.
        orders.spec["backup"].take();
        orders.apply(doomed).await?;
    }
    Ok(())
}

async fn get_a_table_back(
    say: &mut Narrator,
    orders: &Stretch<'_>,
    app: &Application,
    node: &Node,
) -> Result {
    const COUNT: &str = "select count(*) from pgbench_history";
    orders.reaches(node, "BackedUp=True").await?;
    let rows = app.query(COUNT).await?.concat();
    let before = app
        .query("select to_json(clock_timestamp()) #>> '{}'")
        .await?
        .concat();
    app.query("drop table pgbench_history").await?;
    say.done(format!(
        "Dropped the table pgbench_history, with its {rows} rows"
    ));

    let line = format!("restore orders --time {before} --yes");
    let said = node.stretchplane().args(line.split(' ')).run().await?;
    let found = app.query(COUNT).await?.concat();
    ensure!(found == rows, "it has come back with {found} rows");
    say.done(format!(
        "Restored to the moment before, and its {rows} rows are back"
    ));
    say.show(&format!("$ stretchplane {line}\n{said}"));
    orders.ready().await.map(drop)
}

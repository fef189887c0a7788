//! The sample of a PostgreSQL's store, which has a failover between its base backup and its last commit.

use std::net::Ipv4Addr;

use anyhow::ensure;
use serde_json::json;

use crate::lab::{self, Lab, Result, Run, Seeder, Test, manual};

const SAMPLE: &str = "backup-format-1-postgres";
const STORY: &str = "select string_agg(line, ' ' order by id) from story";

pub fn tests() -> Vec<Test> {
    lab::tests![
        the_first_format_of_the_store_can_still_be_restored,
        common_tools_restore_it_as_the_manual_says
    ]
}

async fn the_first_format_of_the_store_can_still_be_restored(lab: Lab) -> Result {
    let s3 = lab.s3(Ipv4Addr::LOCALHOST.into()).await?;
    s3.take_sample(SAMPLE, "orders").await?;
    let seeder = Seeder::new(&lab, &s3, "orders")?;
    for (goal, expected) in [
        (
            json!({"Time": "2026-12-31T22:56:18.973563+00:00"}),
            r#""first second""#,
        ),
        (json!("Latest"), r#""first second third""#),
    ] {
        let found = lab
            .ask_directory(&seeder.restore(&goal).await?.data, STORY)
            .await?;
        ensure!(found.contains(expected), "{goal} has {found}");
    }
    Ok(())
}

async fn common_tools_restore_it_as_the_manual_says(lab: Lab) -> Result {
    let (folder, script) = (
        tempfile::tempdir()?,
        manual::example("backup-format.md", "sh", "recovery.signal")?,
    );
    let script = format!("cp -R \"$0\"/v1/*/*/* .\n{script}\npg_ctl stop --pgdata data");
    let mut shell = lab.beside_postgres("bash")?;
    shell
        .current_dir(folder.path())
        .args(["-euo", "pipefail", "-c", &script]);
    shell
        .arg(lab::repository().join("tests/samples").join(SAMPLE))
        .run()
        .await?;
    let found = lab
        .ask_directory(&folder.path().join("data"), STORY)
        .await?;
    ensure!(found.contains(r#""first second third""#), "it has {found}");
    Ok(())
}

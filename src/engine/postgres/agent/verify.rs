//! A verification: brings the newest base backup back with all its WAL, and has `pg_amcheck` read every table and index.

use anyhow::Context;

use super::replay::{Replay, guarded};
use super::restore::Restore;
use crate::api::ArchiveOrder;
use crate::backup::agent::Setup;
use crate::backup::agent::volume::{NoRoom, Room, Workspace};
use crate::backup::store::{Damage, History, Locked, Verification};
use crate::text::shortened;

/// Records the verification in the store. An error means that nothing was learnt of the backups.
pub async fn verify(setup: &Setup, order: &ArchiveOrder) -> anyhow::Result<()> {
    let (bucket, timeline) = (setup.bucket(&order.backup.store)?, &order.timeline);
    let history = &History::read(&bucket, &timeline.lineage, &timeline.id).await?;
    let (snapshot, window) = history
        .snapshots
        .last()
        .zip(history.windows.last())
        .context("there is no snapshot")?;
    let restore = Restore {
        bucket: &bucket.patient(),
        history,
        revision: window.last_revision,
        is_thorough: true,
    };
    let checked = async {
        let workspace = Workspace::new(setup.work.join("trial"), Room::on_a_node(&setup.work)?)?;
        let check = async {
            let server = restore
                .run(snapshot, &[], &mut Replay::new(&workspace))
                .await?;
            let said = server
                .client("pg_amcheck")
                .args(["--all", "--install-missing", "--heapallindexed"])
                .output()
                .await?;
            server.stop().await?;
            let [findings, complaint] =
                [&said.stdout, &said.stderr].map(|it| String::from_utf8_lossy(it).into_owned());
            anyhow::ensure!(
                said.status.success() || !findings.is_empty(),
                "pg_amcheck has failed: {}",
                shortened(complaint.trim(), 400)
            );
            // Each finding begins with a line that names the place. The next ones may quote the data.
            Ok(findings.lines().next().map(|first| {
                format!(
                    "pg_amcheck finds damage in {}",
                    shortened(first.trim_end_matches(':'), 400)
                )
            }))
        };
        guarded(&workspace, check).await
    };
    let failure = match checked.await {
        Ok(finding) => finding,
        Err(error) if error.is::<Damage>() || error.is::<Locked>() => Some(format!("{error:#}")),
        Err(error) if NoRoom::is_cause_of(&error) => {
            return Err(
                error.context("it needs room for a copy of the database on its node's disk")
            );
        }
        Err(error) => return Err(error),
    };
    let point = snapshot.point(restore.revision);
    tracing::info!(failure, "tried to restore {point}");
    history
        .add_verification(restore.bucket, &Verification::new(point, failure))
        .await
}

//! What every engine's seeder does around its own work.
//!
//! All of that is done in a folder beside the new directory, which is renamed last. So the directory is
//! whole or absent, and nothing that was on the volume is touched.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::PathBuf;

use anyhow::{Context, bail};

use super::directories::{self, Inspect};
use super::setup::Setup;
use super::volume::{NoRoom, Room, Workspace};
use crate::api::{Directory, Goal, Point, RestoreSource, SeedOrder, Seeded};
use crate::backup::store::{self, Bucket, Catalogue, History};
use crate::names::Revision;
use crate::text::size;

/// `setup.work` is the broker's volume. If the directory is there already, it only says what it holds.
///
/// `prepare` returns the folder that it has made in the workspace, or `None` if it was only to check.
pub async fn seed(
    setup: &Setup,
    order: &SeedOrder,
    inspect: Inspect,
    prepare: impl AsyncFnOnce(&Workspace) -> anyhow::Result<Option<(Seeded, PathBuf)>>,
) -> anyhow::Result<Seeded> {
    let volume = directories::lock(&setup.work)?;
    let target = setup.work.join(order.incarnation.directory());
    let note = directories::note_of(&target);
    if target.exists() {
        let note =
            fs::read(&note).with_context(|| format!("{} exists already", target.display()))?;
        return Ok(serde_json::from_slice(&note)?);
    }

    let made = async {
        let workspace = Workspace::new(
            setup.work.join(directories::WORKSPACE),
            Room::on_a_volume(&setup.work)?,
        )?;
        let Some((seeded, folder)) = prepare(&workspace).await? else {
            return Ok(Seeded::default());
        };
        fs::write(&note, serde_json::to_vec(&seeded)?)?;
        File::open(&note)?.sync_all()?;
        fs::rename(folder, &target)?;
        volume.sync_all()?;
        anyhow::Ok(seeded)
    };
    made.await
        .map_err(|error| match NoRoom::is_cause_of(&error) {
            true => error.context(want_of_room(setup, order, inspect)),
            false => error,
        })
}

/// The point that `spec.source.backup` means, and the lineage that it is in.
pub async fn find_source(
    setup: &Setup,
    bucket: &Bucket,
    goal: &Goal,
    lineage: Option<&str>,
    ignored: &BTreeSet<String>,
) -> anyhow::Result<(Point, Catalogue)> {
    let mut catalogue = Catalogue::read(bucket, lineage).await?;
    (catalogue.timelines).retain(|it| lineage.is_some() || !ignored.contains(&it.lineage));
    let chosen = store::choose_lineage(&catalogue, &setup.stretch_cluster, goal)?;
    (catalogue.timelines).retain(|it| chosen.as_ref().is_none_or(|id| it.lineage == *id));
    let point = store::find(bucket, &catalogue, goal).await?;
    let successor = catalogue.end_of_unrestorable_successor(&point.timeline).map(|end| {
        format!("the engine was restored and then written to until {end:.0}, and those changes have no snapshot")
    });
    let gap = catalogue
        .timeline(&point.timeline)
        .and_then(History::last_gap)
        .map(|it| it.to_string());
    if let Some(gap) = successor.or(gap)
        && *goal == Goal::Latest
    {
        bail!(
            "in {}, {gap}; put back what is missing, or set spec.source.backup.{} to {} to go on without them",
            bucket.url(),
            point.numbering.noun().to_lowercase(),
            point.numbering.bare(point.revision)
        );
    }
    Ok((point, catalogue))
}

pub fn check_fit(order: &SeedOrder, bytes: u64) -> anyhow::Result<()> {
    if bytes > order.smallest_volume {
        bail!(
            "the data has {}, and the smallest volume {}; raise spec.storage.size",
            size(bytes),
            size(order.smallest_volume)
        );
    }
    Ok(())
}

fn want_of_room(setup: &Setup, order: &SeedOrder, inspect: Inspect) -> String {
    let directories = directories::list(&setup.work, inspect)
        .unwrap_or_default()
        .directories;
    let is_spare =
        |it: &&Directory| !it.is_running && Some(it.incarnation) != source_of(&order.source);
    let spare: u64 = directories.iter().filter(is_spare).map(|it| it.bytes).sum();
    let remedy = match (spare, &order.source) {
        (0, _) => String::new(),
        (_, RestoreSource::Directory { .. }) => format!(
            "run `stretchplane prune {} --keep-last`, as old data directories take {} there, or ",
            setup.stretch_cluster,
            size(spare)
        ),
        _ => format!(
            "run `stretchplane prune {}`, as old data directories take {} there, or ",
            setup.stretch_cluster,
            size(spare)
        ),
    };
    format!(
        "the volume of {} is too full ({remedy}raise spec.storage.size)",
        order.broker
    )
}

fn source_of(source: &RestoreSource) -> Option<Revision> {
    match source {
        RestoreSource::Volume { incarnation } | RestoreSource::Directory { incarnation, .. } => {
            Some(*incarnation)
        }
        RestoreSource::Point { .. } | RestoreSource::Backup { .. } | RestoreSource::File { .. } => {
            None
        }
    }
}

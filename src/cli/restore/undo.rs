//! `restore --undo`: finds the last write of the engine that the last restore replaced.
//!
//! That engine took writes until its brokers stopped, so the store may lack the very last. The broker
//! that acknowledged one has it in its old directory, so the highest of those is the end.

use anyhow::{Context, bail, ensure};

use super::prefix::reversal_of;
use crate::api::{ClusterCommand, Way};
use crate::backup::agent::LEAP;
use crate::cli::subject::Subject;
use crate::text::list;

/// Returns the way there, its revision, and what that means in words.
pub async fn choose(subject: &mut Subject, will_ask: bool) -> anyhow::Result<(Way, i64, String)> {
    let key = subject.key();
    if let Some(restore) = &subject.progress.prefix_restore {
        bail!(
            "nothing was done, as the last restore of {key} was of some keys alone; to reverse it, run `{}`",
            reversal_of(restore, &key)
        );
    }
    let ancestry = subject.progress.ancestry.clone();
    // The replaced engine had at least this revision when the restore was prepared.
    let known = ancestry
        .as_ref()
        .filter(|_| !subject.progress.has_primary)
        .map_or(0, |it| it.first_revision - LEAP);
    let (replaced, directories) = (ancestry.and_then(|it| Some((it.replaced?, it.directories))))
        .with_context(|| {
            format!("there is nothing to undo, as no restore has replaced an engine of {key}")
        })?;

    let volumes = subject.volumes(ClusterCommand::InspectVolumes).await?;
    let (mut found, mut unread) = (Vec::new(), Vec::new());
    for (broker, incarnation) in directories.clone() {
        let volume = volumes
            .get(&broker)
            .cloned()
            .unwrap_or(Err("it has left the spec".to_owned()));
        let directory = volume.and_then(|volume| {
            let directory = volume
                .directories
                .iter()
                .find(|it| it.incarnation == incarnation);
            let directory = directory.ok_or("it has been deleted")?.clone();
            Ok((
                directory.revision.ok_or("it cannot be read")?,
                volume.free,
                directory,
            ))
        });
        match directory {
            Ok((revision, free, directory)) => {
                found.push((revision, free, Way::Directory { broker, directory }))
            }
            Err(why) => unread.push(format!("{broker} ({why})")),
        }
    }
    // A primary that was replaced may have a longer log than its successor.
    let timeline = |way: &Way| match way {
        Way::Directory { directory, .. } => directory.timeline,
        _ => None,
    };
    let latest = found.iter().map(|(.., way)| timeline(way)).max();
    found.retain(|(.., way)| Some(timeline(way)) == latest);
    let is_certain = unread.is_empty() && !directories.is_empty();
    if !is_certain && subject.progress.backed_up.is_some() {
        // It counts as having no room, so that of two with one revision a directory is chosen.
        match subject
            .catalogue()
            .await
            .map(|catalogue| catalogue.last_point_of(&replaced.id))
        {
            Ok(point) => found.extend(point.map(|point| (point.revision, 0, Way::Backup(point)))),
            Err(error) => unread.push(format!("the store ({error:#})")),
        }
    }

    let best = found
        .into_iter()
        .max_by_key(|(revision, free, _)| (*revision, *free));
    let (revision, _, way) = best.with_context(|| {
        format!(
            "nothing is left of the replaced engine in the store, or in {}",
            list(&unread)
        )
    })?;
    let source = match &way {
        Way::Directory { broker, .. } => format!("the old directory of {broker}"),
        _ => "the store".to_owned(),
    };
    let is_short = !is_certain && revision < known;
    ensure!(
        will_ask || !is_short,
        "nothing was done, as the replaced engine had reached revision {known}, and the most that can be found is {revision}, in {source}; \
         run it without --yes to go on all the same"
    );
    let reach = match (is_certain, unread.is_empty()) {
        (true, _) => format!("That is the replaced engine's last write, from {source}."),
        _ if is_short => format!(
            "That is all that {source} has. The replaced engine had reached revision {known} at least, so its last writes stay lost."
        ),
        (false, true) => format!(
            "That is the last write that {source} has of the replaced engine. Those of its last moment may be missing."
        ),
        (false, false) => format!(
            "That is the last write that {source} has of the replaced engine. A later one may be only in what cannot be looked at: {}.",
            list(&unread)
        ),
    };
    Ok((
        way,
        revision,
        format!("{reach}\n  - It takes back all that was written since the restore."),
    ))
}
